"""IMFA's sparse multi-scale sampling: from a stage's best predictions to the next one's tokens."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from imfa.modeling.detr.values import Pyramid, Regions, Samples
from imfa.modeling.layers import MLP, ExactLinear, Linear, start_constant
from imfa.ops import KeypointSource


class LearnedKeypoints(nn.Module):
    """As released, up to a whole width and height from the centre; the paper says in the box."""

    def forward(self, boxes: Tensor, offsets: Tensor) -> Tensor:
        return boxes[:, :, None, :2] + boxes[:, :, None, 2:] * offsets.tanh()


class RandomKeypoints(nn.Module):
    """Table 5's ablation. The paper names no area, so ours are uniform over the image."""

    def forward(self, boxes: Tensor, offsets: Tensor) -> Tensor:
        return torch.rand_like(offsets)


class LearnedScales(nn.Module):
    def forward(self, logits: Tensor) -> Tensor:
        return logits


class AveragedScales(nn.Module):
    """Table 5's ablation."""

    def forward(self, logits: Tensor) -> Tensor:
        return torch.zeros_like(logits)


class DynamicFFN(nn.Module):
    """An MLP over a region's keypoints, whose weights are generated from its query."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.generator = Linear(width, 2 * width * hidden)
        self.norm1, self.norm2 = nn.LayerNorm(hidden), nn.LayerNorm(width)

    def forward(self, features: Tensor, vectors: Tensor) -> Tensor:
        """Features [B, K, M, D] and vectors [B, K, D]."""
        width = features.shape[-1]
        down, up = self.generator(vectors).chunk(2, dim=-1)
        hidden = F.relu(self.norm1(features @ down.unflatten(-1, (width, -1))))
        return self.norm2(hidden @ up.unflatten(-1, (-1, width)))


class Sampler(nn.Module):
    """One sampler serves all stages.

    Args:
        channels: of the backbone's maps, finest first.
        queries, ratio: that share of that many queries get sampled.
        keypoints: in each region.
    """

    def __init__(
        self,
        width: int,
        channels: Sequence[int],
        queries: int,
        ratio: float,
        keypoints: int,
        keypoint_rule: nn.Module,
        scale_rule: nn.Module,
        dynamic_ffn: DynamicFFN | None,
    ) -> None:
        super().__init__()
        if not 0 < ratio <= 1 or keypoints < 1:
            raise ValueError(f"need 0 < ratio <= 1 and keypoints >= 1, got {ratio}, {keypoints}")
        self.regions, self.keypoints = max(1, int(ratio * queries + 1e-9)), keypoints
        self.projections = nn.ModuleList(nn.Conv2d(count, width, 1) for count in channels[:-1])
        self.level_embed = nn.Parameter(torch.randn(len(channels), width))
        self.head = MLP(width, width, keypoints * (2 + len(channels)), last=ExactLinear)
        self.keypoint_rule, self.scale_rule = keypoint_rule, scale_rule
        self.dynamic_ffn = dynamic_ffn

        # The release starts all keypoints at the centre, where they get equal gradients and only
        # rounding parts them. Ours start on a ring inside the box.
        angles = torch.arange(keypoints) * (2 * math.pi / keypoints)
        ring = 0.3 * torch.stack([angles.cos(), angles.sin()], dim=1)
        start_constant(self.head.last, F.pad(ring, (0, len(channels))).flatten())

    def source(self, pyramid: Pyramid) -> KeypointSource:
        ratios = None
        if pyramid.valid is not None:
            shares = [
                torch.stack([valid[:, 0] / level.shape[3], valid[:, 1] / level.shape[2]], dim=1)
                for valid, level in zip(pyramid.valid.unbind(1), pyramid.maps, strict=True)
            ]
            ratios = torch.stack(shares, dim=1)
        projections: list = list(self.projections)
        return KeypointSource(pyramid.maps, valid_ratios=ratios, projections=projections)

    def forward(self, source: KeypointSource, regions: Regions) -> Samples:
        chosen = regions.confidence.topk(self.regions).indices
        vectors = regions.vectors.take_along_dim(chosen[..., None], dim=1)
        boxes = regions.boxes.take_along_dim(chosen[..., None], dim=1)

        outputs = self.head(vectors).unflatten(-1, (self.keypoints, -1))
        xy, logits = self.keypoint_rule(boxes, outputs[..., :2]), self.scale_rule(outputs[..., 2:])
        weights = logits.softmax(-1)
        features = source.sample(xy.flatten(1, 2), logits.flatten(1, 2)).unflatten(1, xy.shape[1:3])
        features = features + weights @ self.level_embed
        if self.dynamic_ffn is not None:
            features = self.dynamic_ffn(features, vectors)
        return Samples(features.flatten(1, 2), xy, weights, chosen)
