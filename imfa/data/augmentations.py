"""Resizing, pixel for pixel as each paper's released code does it."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.data import transforms as T


class DetrResize(T.Augmentation):
    """To a short side drawn from `sizes`, lowered until the long side is about `max_size`.

    The long side is truncated, and the filter is Pillow's antialiased bilinear.
    """

    def __init__(self, sizes: Sequence[int], max_size: int) -> None:
        self.sizes, self.max_size = list(sizes), max_size

    def get_transform(self, image: np.ndarray) -> T.Transform:
        shape, size = image.shape[:2], int(np.random.choice(self.sizes))
        short, long = sorted(shape)
        if long / short * size > self.max_size:
            size = round(self.max_size * short / long)
        if size == 0:  # a sliver keeps one pixel
            return T.ResizeTransform(
                *shape, *(max(1, self.max_size * side // long) for side in shape)
            )
        return T.ResizeTransform(*shape, *(size * side // short for side in shape))


class UnfilteredResize(T.ResizeTransform):
    """Bilinear without antialiasing, as OpenCV's."""

    def apply_image(self, img: np.ndarray, interp: int | None = None) -> np.ndarray:
        if interp is not None:
            return super().apply_image(img, interp)
        pixels = torch.from_numpy(np.ascontiguousarray(img))[None].permute(0, 3, 1, 2)
        resized = F.interpolate(pixels, (self.new_h, self.new_w), mode="bilinear")
        return resized[0].permute(1, 2, 0).numpy()


class MmdetResize(DetrResize):
    """mmdetection's: both sides are rounded, and the filter is OpenCV's bilinear."""

    def get_transform(self, image: np.ndarray) -> T.Transform:
        shape = image.shape[:2]
        scale = min(np.random.choice(self.sizes) / min(shape), self.max_size / max(shape))
        return UnfilteredResize(*shape, *(max(1, int(side * scale + 0.5)) for side in shape))
