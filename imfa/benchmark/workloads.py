"""Each operator's inputs at the papers' shapes, with the ways to compute it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from imfa import ops
from imfa.benchmark import peers
from imfa.ops import decoder

STRIDES = (4, 8, 16, 32)
VITS = {"S": (384, 256, 4), "B": (768, 512, 8)}  # encoder width, decoder width and depth

Outputs = Callable[[], Sequence[Tensor]]


class Way(NamedTuple):
    run: Outputs
    leaves: list[Tensor]  # what backward differentiates
    synchronizes: bool = False  # so cannot be captured in a CUDA graph


class Workload(NamedTuple):
    """`eager` has the authors' formulation once for each memory layout."""

    op: str
    size: str
    fused: Way
    eager: list[Way]
    plain: Way | None = None
    eager_rounds_coordinates: bool = False  # in half precision, which makes it a poor oracle
    flops: float = 0  # of the reference's forward pass, where matrix products are the limit


class Inputs:
    """Makes seeded random tensors, and lists those that take a gradient."""

    def __init__(
        self, device: torch.device, dtype: torch.dtype, layout: torch.memory_format
    ) -> None:
        self.device, self.dtype, self.layout = device, dtype, layout
        self.generator = torch.Generator(device).manual_seed(0)
        self.leaves: list[Tensor] = []

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self.device, generator=self.generator)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self.device, generator=self.generator)

    def trained(self, tensor: Tensor) -> Tensor:
        self.leaves.append(tensor.requires_grad_())
        return tensor

    def weight(self, *shape: int, scale: float = 1) -> Tensor:
        return self.trained((scale * self.normal(*shape)).to(self.dtype))

    def linear(self, outputs: int, inputs: int) -> ops.Affine:
        return ops.Affine(self.weight(outputs, inputs, scale=inputs**-0.5), self.weight(outputs))

    def norm(self, width: int) -> ops.Affine:
        return ops.Affine(self.weight(width), self.weight(width))

    def map(self, images: int, channels: int, size: tuple[int, int], stride: int) -> Tensor:
        values = self.normal(images, channels, *(-(-side // stride) for side in size))
        return values.to(self.dtype, memory_format=self.layout)


def _layouts(device: torch.device, dtype: torch.dtype) -> tuple[Inputs, Inputs]:
    return Inputs(device, dtype, torch.channels_last), Inputs(
        device, dtype, torch.contiguous_format
    )


def sampling(
    images: int, size: tuple[int, int], step: bool, device: torch.device, dtype: torch.dtype
) -> Workload:
    """One call on 256-channel maps, or a `step`: five stages on ResNet-50's raw C2-C4 (C2 is
    frozen) and the projected C5."""

    def draw(make: Inputs) -> tuple[list[Tensor], list[ops.Affine], peers.Stages]:
        widths = (256, 512, 1024, 256) if step else (256,) * 4
        maps = [make.map(images, w, size, s) for w, s in zip(widths, STRIDES, strict=True)]
        for level in maps[step:]:
            make.trained(level)
        # bfloat16 holds multiples of 1/256, so grid_sample reads the same spots in any dtype.
        stages = [
            (
                make.trained((make.uniform(images, 480, 2) * 256).round() / 256),
                make.trained(make.normal(images, 480, 4)),
            )
            for _ in range(5 if step else 1)
        ]
        return maps, [make.linear(256, width) for width in widths[: 3 * step]], stages

    last, first = _layouts(device, dtype)
    maps, projections, stages = arguments = draw(last)
    sizes = torch.tensor([[level.shape[3], level.shape[2]] for level in maps], device=device)

    def fused() -> list[Tensor]:
        source = ops.KeypointSource(maps, projections=projections)
        return [source.sample(*stage) for stage in stages]

    return Workload(
        "sampling step" if step else "sample_keypoints",
        f"{images} x {size[0]}x{size[1]}",
        Way(fused, last.leaves),
        [
            Way(partial(peers.authors_sampling, *arguments), last.leaves),
            Way(partial(peers.authors_sampling, *draw(first)), first.leaves),
        ],
        Way(partial(peers.plain_sampling, *arguments, sizes), last.leaves),
        eager_rounds_coordinates=True,
    )


def pooling(
    vit: str,
    images: int,
    size: tuple[int, int],
    boxes: int,
    modulated: bool,
    device: torch.device,
    dtype: torch.dtype,
) -> Workload:
    """Box sides are log-uniform from 3% to 80% of the image's, and clipped to it."""
    width = VITS[vit][0]

    def draw(make: Inputs) -> tuple[Tensor, Tensor, ops.Affine, ops.Modulation | None]:
        extent = torch.tensor(size[::-1], device=device)
        count = images * boxes
        scale = 0.75 * make.uniform(count, 1) + 0.25 * make.uniform(count, 2)
        centres, halves = make.uniform(count, 2), 0.015 * (0.8 / 0.03) ** scale
        corners = [(centres + sign * halves).clamp(0, 1) * extent for sign in (-1, 1)]
        rois = torch.cat([torch.arange(count, device=device)[:, None] // boxes, *corners], 1)
        mfm = None
        if modulated:
            pyramid = [make.trained(make.map(images, 256, size, stride)) for stride in STRIDES]
            mfm = ops.Modulation(pyramid, STRIDES, make.linear(width, 256), make.weight(width))
        return make.trained(make.map(images, width, size, 16)), rois, make.norm(width), mfm

    last, first = _layouts(device, dtype)
    arguments, other = draw(last), draw(first)
    return Workload(
        "roi_tokens" if modulated else "roi_tokens, unmodulated",
        f"ViT-{vit}, {images} x {size[0]}x{size[1]} x {boxes} RoIs",
        Way(lambda: [ops.roi_tokens(arguments[:1], [16], *arguments[1:])], last.leaves),
        [
            Way(lambda: [peers.authors_roi_tokens(*arguments)], last.leaves, synchronizes=True),
            Way(lambda: [peers.authors_roi_tokens(*other)], first.leaves, synchronizes=True),
        ],
        Way(lambda: [peers.plain_roi_tokens(*arguments)], last.leaves, synchronizes=True),
    )


def decoding(vit: str, boxes: int, device: torch.device, dtype: torch.dtype) -> Workload:
    """The eager way is the reference, which already has PyTorch's fused attention."""
    channels, width, depth = VITS[vit]
    make = Inputs(device, dtype, torch.contiguous_format)
    blocks = [
        ops.BlockWeights(
            make.norm(width),
            make.linear(3 * width, width),
            make.linear(width, width),
            make.norm(width),
            make.linear(4 * width, width),
            make.linear(width, 4 * width),
        )
        for _ in range(depth)
    ]
    tokens, position = make.weight(boxes, 49, channels), make.normal(49, width).to(dtype)
    arguments = tokens, make.linear(width, channels), position, blocks, width // 32
    return Workload(
        "decode_roi_tokens",
        f"ViT-{vit}, {boxes} RoIs",
        Way(lambda: [ops.decode_roi_tokens(*arguments)], make.leaves),
        [Way(lambda: [decoder.reference(*arguments, 1e-6)], make.leaves)],
        flops=2 * boxes * 49 * width * (channels + depth * (12 * width + 2 * 49)),
    )


def workloads(
    device: torch.device, quick: bool
) -> list[Callable[[torch.device, torch.dtype], Workload]]:
    """Builders, so that only one workload's tensors exist at a time."""
    small, imfa, imted = (320, 416), (800, 1333), (800, 1088)
    if quick:
        images, pooled, decoded = [(1, imfa)], [("S", 1, small, 300)], [("S", 100)]
    elif device.type == "cuda":
        images = [(2, small), (2, imfa), (16, imfa)]
        pooled = [("S", 1, imted, 1000), ("B", 2, imted, 512), ("B", 16, imted, 512)]
        decoded = [("S", 1000), ("B", 1024), ("B", 4096)]
    else:
        images = [(1, small), (1, imfa), (2, imfa)]
        pooled = [("S", 1, imted, 1000), ("S", 2, small, 128), ("B", 1, imted, 1000)]
        decoded = [("S", 100), ("S", 1000), ("B", 256)]
    return [
        *(partial(sampling, *size, step) for step in (False, True) for size in images),
        *(partial(pooling, *size, True) for size in pooled),
        partial(pooling, *pooled[0], False),  # the pooling kernel alone, with no matrix product
        *(partial(decoding, *size) for size in decoded),
    ]
