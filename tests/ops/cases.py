"""Seeded random calls of each operator: odd sizes, strides and options included."""

import random
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.utils import _pytree as pytree

from imfa import ops
from imfa.ops import blocks


class Case(NamedTuple):
    """`call(values, coordinates)`. Values take the dtype under test, and coordinates don't."""

    call: Callable
    values: dict
    coordinates: dict

    def prepared(self, device, dtype):
        """The arguments as leaves of this dtype, with their strides kept."""
        real = torch.float64 if dtype == torch.float64 else torch.float32

        def convert(dtype):
            def one(x):
                out = torch.empty_strided(x.shape, x.stride(), dtype=dtype, device=device)
                return out.copy_(x).requires_grad_()

            return one

        return (
            pytree.tree_map(convert(dtype), self.values),
            pytree.tree_map(convert(real), self.coordinates),
        )

    def rounded(self, dtype):
        return self._replace(values=pytree.tree_map(lambda x: x.copy_(x.to(dtype)), self.values))

    def results(self, device, dtype):
        """The output and all gradients, as float64 on the CPU."""
        arguments = self.prepared(device, dtype)
        out = self.call(*arguments)
        weights = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
        leaves = pytree.tree_leaves(arguments)
        grads = torch.autograd.grad(out, leaves, weights.to(out), materialize_grads=True)
        return [x.detach().cpu().double() for x in (out, *grads)]


def feature_map(rng, images, channels, height, width):
    layout = rng.choice(["last", "last", "last", "first", "sliced"])
    if layout == "first":
        return torch.randn(images, channels, height, width)
    wide = torch.randn(images, height, width, channels + 3 * (layout == "sliced"))
    return wide[..., :channels].permute(0, 3, 1, 2)


def linear(outputs, inputs):
    return ops.Affine(torch.randn(outputs, inputs) / inputs**0.5, 0.3 * torch.randn(outputs))


def norm(width):
    return ops.Affine(1 + 0.2 * torch.randn(width), 0.3 * torch.randn(width))


def keypoints(rng):
    images, count, levels = rng.randint(1, 3), rng.choice([1, 5, 37]), rng.randint(1, 4)
    odd = rng.random() < 0.4
    width = rng.choice([1, 7, 33] if odd else [8, 136, 264])
    projected = rng.randint(0, levels)
    widths = [rng.choice([3, 19] if odd else [16, 48]) for _ in range(projected)]
    values = {
        "features": [
            feature_map(rng, images, channels, rng.randint(1, 7), rng.randint(1, 9))
            for channels in widths + [width] * (levels - projected)
        ],
        "projections": [linear(width, channels) for channels in widths],
    }
    coordinates = {
        "points": (1.4 * torch.rand(2, count, images) - 0.2).permute(2, 1, 0),
        "scale_logits": 2 * torch.randn(images, count, levels),
    }
    ratios = 0.5 + 0.5 * torch.rand(images, levels, 2) if rng.random() < 0.5 else None

    def call(values, coordinates):
        valid = None if ratios is None else ratios.to(coordinates["points"].device)
        return ops.sample_keypoints(**values, **coordinates, valid_ratios=valid)

    return Case(call, values, coordinates)


def boxes(count, images, extent):
    """From specks to boxes larger than the image, some of them partly outside it."""
    centres = extent * (1.2 * torch.rand(count, 2) - 0.1)
    sizes = extent * 2 ** (-7 * torch.rand(count, 1) ** 2 + torch.rand(count, 2))
    index = torch.randint(images, (count, 1))
    return torch.cat([index, centres - sizes / 2, centres + sizes / 2], dim=1)


def rois(rng):
    images, count = rng.randint(1, 2), rng.choice([1, 4, 9])
    side = rng.choice([1, 3, 7, 7])
    width = rng.choice([5, 33, 8, 136, 264])
    strides = rng.choice([[16], [16], [8, 16]])
    height, length = rng.randint(16, 200), rng.randint(16, 300)

    def maps(channels, strides):
        return [
            feature_map(rng, images, channels, -(-height // s), -(-length // s)) for s in strides
        ]

    values = {"features": maps(width, strides), "norm": norm(width)}
    if rng.random() < 0.7:
        channels = rng.choice([3, 16])
        values["modulation"] = [
            maps(channels, [8, 16, 32]),
            linear(width, channels),
            torch.randn(width),
        ]
    regions = boxes(count, images, max(height, length))

    def call(values, _):
        modulation = None
        if "modulation" in values:
            pyramid, projection, factor = values["modulation"]
            modulation = ops.Modulation(pyramid, [8, 16, 32], projection, factor)
        features = values["features"]
        where = regions.to(features[0].device)
        # Bins outside the map are constant, and a tiny eps would blow up their gradient.
        return ops.roi_tokens(
            features, strides, where, values["norm"], modulation, side=side, eps=1e-2
        )

    return Case(call, values, {})


def block(width, hidden):
    return ops.BlockWeights(
        norm(width),
        linear(3 * width, width),
        linear(width, width),
        norm(width),
        linear(hidden, width),
        linear(width, hidden),
    )


def decoder(rng):
    heads, head_width = rng.choice([(1, 32), (2, 32), (3, 32), (3, 5), (2, 16)])
    width, tokens = heads * head_width, rng.choice([1, 9, 49, 49, 64, 65])
    values = {
        "tokens": torch.randn(tokens, rng.randint(1, 3), 11).transpose(0, 1),
        "embed": linear(width, 11),
        "position": torch.randn(tokens, width),
        "blocks": [block(width, rng.choice([24, 37])) for _ in range(rng.randint(1, 2))],
    }
    return Case(lambda values, _: ops.decode_roi_tokens(**values, heads=heads), values, {})


def add_norm(rng):
    width, rows = rng.choice([3, 40, 520, 3000]), rng.choice([1, 7, 23])
    stream = torch.randn(*rng.choice([(rows,), (2, rows)]), width) + 3
    values = {"stream": stream, "update": torch.randn(2, rows, width), "norm": norm(width)}
    return Case(lambda values, _: torch.cat(blocks.add_norm(**values, eps=1e-6)), values, {})


def linear_gelu(rng):
    values = {
        "x": 3 * torch.randn(2, rng.randint(1, 40), 8),
        "layer": linear(rng.choice([5, 280]), 8),
    }
    return Case(lambda values, _: blocks.linear_gelu(**values), values, {})


def attention(rng):
    heads, tokens = rng.randint(1, 3), rng.choice([2, 16, 17, 49, 49, 64])
    qkv = rng.choice([1, 3]) * torch.randn(rng.randint(1, 3), tokens, 96 * heads)
    return Case(lambda values, _: blocks.self_attention(**values, heads=heads), {"qkv": qkv}, {})


OPERATORS = [keypoints, rois, decoder]
STEPS = [add_norm, linear_gelu, attention]


def draw(family, seed):
    torch.manual_seed(seed)
    return family(random.Random(seed))
