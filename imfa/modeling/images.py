"""From uint8 pictures to a normalised, padded batch."""

from collections.abc import Sequence

import torch
from detectron2.structures import ImageList
from torch import Tensor, nn


class Batcher(nn.Module):
    """Pads with zeros at the right and bottom after normalising, in channels-last layout."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        mean: Sequence[float] = (123.675, 116.28, 103.53),
        std: Sequence[float] = (58.395, 57.12, 57.375),
        multiple: int = 1,
    ) -> None:
        super().__init__()
        self.multiple = multiple
        self.register_buffer("mean", torch.tensor(mean), persistent=False)
        self.register_buffer("std", torch.tensor(std), persistent=False)

    def normalise(self, pixels: Tensor) -> Tensor:
        """Colours [..., 3] in 0..255."""
        return (pixels.to(self.mean.device, non_blocking=True) - self.mean) / self.std

    def padded(self, side: int) -> int:
        return (side + self.multiple - 1) // self.multiple * self.multiple

    def forward(self, images: Sequence[Tensor]) -> ImageList:
        """RGB pictures [3, H, W] in 0..255."""
        for image in images:
            if image.ndim != 3 or image.shape[0] != 3:
                raise ValueError(f"an image must be [3, H, W], got {list(image.shape)}")
        sizes = [(image.shape[1], image.shape[2]) for image in images]
        padded = [self.padded(max(sides)) for sides in zip(*sizes, strict=True)]
        batch = self.mean.new_zeros(len(images), *padded, 3)
        for slot, image, (height, width) in zip(batch, images, sizes, strict=True):
            slot[:height, :width] = self.normalise(image.permute(1, 2, 0))
        return ImageList(batch.permute(0, 3, 1, 2), sizes)
