"""Detectron2's RPN, changed where the released model follows mmdetection instead."""

import warnings
from collections.abc import Iterable

import torch
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.proposal_generator import RPN, StandardRPNHead
from detectron2.structures import Boxes, Instances, pairwise_iou
from torch import Tensor

from imfa.modeling.imted.backbone import STRIDES

# Detectron2 0.6's anchor generator sets this off, and its user can do nothing about it.
warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")

OBJECTS_AT_ONCE = 64  # each needs several numbers for each of some 250,000 anchors


class BoxCoder(Box2BoxTransform):
    """Limits how far a box can shrink, as well as how far it can grow."""

    def __init__(self, weights: list[float]) -> None:
        super().__init__(weights)

    def apply_deltas(self, deltas: Tensor, boxes: Tensor) -> Tensor:
        shifts, scales = deltas.unflatten(1, (deltas.shape[1] // 4, 4)).chunk(2, dim=2)
        floored = [
            scales[..., i, None].clamp(min=-self.scale_clamp * self.weights[2 + i]) for i in (0, 1)
        ]
        return super().apply_deltas(torch.cat([shifts, *floored], dim=2).flatten(1), boxes)


class ClaimingMatcher:
    """Labels each candidate 1, 0 or -1 (ignored), and names its ground truth.

    A ground truth also claims its best candidates if their IoU reaches `claim`, and then becomes
    their target. Of several claims the last wins.
    """

    def __init__(self, negative: float, positive: float, claim: float | None) -> None:
        self.negative, self.positive, self.claim = negative, positive, claim

    def __call__(self, iou: Tensor) -> tuple[Tensor, Tensor]:
        """From [ground truths, candidates] to the matches and the labels."""
        if iou.numel() == 0:
            nothing = iou.new_zeros(iou.shape[1], dtype=torch.int64)
            return nothing, nothing.to(torch.int8)
        return self.match([iou])

    def match(self, slices: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
        """The same, given the matrix as slices of one or more rows, one after another."""
        start = 0
        for iou in slices:
            if not start:
                best, claims = torch.full_like(iou[0], -1), torch.full_like(iou[0], -1).long()
                matches = torch.zeros_like(claims)
            top, rows = iou.max(0)
            matches, best = torch.where(top > best, start + rows, matches), best.maximum(top)
            start += len(iou)
            if self.claim is not None:
                claiming = (iou == iou.amax(1, keepdim=True)) & (iou >= self.claim)
                claimed, from_last = claiming.flip(0).max(0)
                claims = torch.where(claimed, start - 1 - from_last, claims)
        labels = torch.where(best >= self.positive, 1, torch.where(best < self.negative, 0, -1))
        labels = torch.where(claims >= 0, 1, labels)
        return torch.where(claims >= 0, claims, matches), labels.to(torch.int8)


class ProposalHead(StandardRPNHead):
    """Gives float32 under autocast too."""

    def forward(self, features: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        logits, deltas = super().forward(features)
        return [level.float() for level in logits], [level.float() for level in deltas]


class ProposalNetwork(RPN):
    @torch.no_grad()
    def label_and_sample_anchors(
        self, anchors: list[Boxes], gt_instances: list[Instances]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Anchors beyond an image's own padded size are ignored rather than background."""
        boxes = Boxes.cat(anchors)
        x, y = (boxes.get_centers() + 0.5).T  # clear of rounding: centres are whole pixels
        all_labels, all_targets = [], []
        for truth in gt_instances:
            height, width = (side + -side % STRIDES["p5"] for side in truth.image_size)
            outside = (x >= width) | (y >= height)
            if len(truth):
                parts = truth.gt_boxes.tensor.split(OBJECTS_AT_ONCE)
                matches, labels = self.anchor_matcher.match(
                    pairwise_iou(Boxes(part), boxes).masked_fill_(outside, 0) for part in parts
                )
            else:
                matches, labels = self.anchor_matcher(x.new_zeros(0, len(x)))
            all_labels.append(self._subsample_labels(labels.masked_fill_(outside, -1)))
            all_targets.append(truth.gt_boxes.tensor[matches] if len(truth) else boxes.tensor)
        return all_labels, all_targets

    def losses(
        self, anchors: list[Boxes], logits: list[Tensor], labels: list[Tensor], *rest: list[Tensor]
    ) -> dict[str, Tensor]:
        """Divides by the number of anchors that were sampled, not that were asked for."""
        sampled = (torch.stack(labels) >= 0).sum().clamp(min=1)
        factor = self.batch_size_per_image * len(labels) / sampled
        losses = super().losses(anchors, logits, labels, *rest)
        return {name: factor * loss for name, loss in losses.items()}
