"""Class heads. Each knows how to match, train and decode its own logits."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import sigmoid_focal_loss

from imfa.modeling.classes import ClassTable
from imfa.modeling.layers import ExactLinear


class ClassHead(ExactLinear):
    named: Tensor  # the slot of each class

    def __init__(self, width: int, classes: ClassTable, extra: int) -> None:
        super().__init__(width, len(classes) + extra)
        self.background = len(classes)
        named = [slot for slot, name in enumerate(classes) if name is not None]
        self.register_buffer("named", torch.tensor(named), persistent=False)

    def confidence(self, logits: Tensor) -> Tensor:
        """[..., Q]: higher for a query that is more likely an object."""
        raise NotImplementedError

    def cost(self, logits: Tensor, slots: Tensor) -> Tensor:
        """[..., Q, G]: of matching each query with each target, whose `slots` have that shape."""
        raise NotImplementedError

    def loss(self, logits: Tensor, slots: Tensor, normalizer: Tensor | float) -> Tensor:
        """[stages], given the slot [stages, B, Q] of each query, which may be `background`."""
        raise NotImplementedError

    def best(self, logits: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Scores, queries and classes [B, count] of the best detections, best first."""
        raise NotImplementedError


class SoftmaxHead(ClassHead):
    """DETR's: one more output for the background, and one detection for each query."""

    def __init__(self, width: int, classes: ClassTable, background_weight: float = 0.1) -> None:
        super().__init__(width, classes, extra=1)
        self.background_weight = background_weight

    def confidence(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)[..., :-1].amax(-1)

    def cost(self, logits: Tensor, slots: Tensor) -> Tensor:
        return -logits.softmax(-1).gather(-1, slots)

    def loss(self, logits: Tensor, slots: Tensor, normalizer: Tensor | float) -> Tensor:
        weights = torch.where(slots == self.background, self.background_weight, 1.0)
        losses = -logits.log_softmax(-1).gather(-1, slots[..., None])[..., 0]
        return (weights * losses).sum((1, 2)) / weights.sum((1, 2))

    def best(self, logits: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        scores, classes = logits.softmax(-1)[..., self.named].max(-1)
        scores, queries = scores.topk(min(count, scores.shape[1]))
        return scores, queries, classes.gather(1, queries)


class FocalHead(ClassHead):
    """Independent sigmoids under the focal loss. A query may give several detections."""

    def __init__(
        self, width: int, classes: ClassTable, alpha: float = 0.25, gamma: float = 2.0
    ) -> None:
        super().__init__(width, classes, extra=0)
        self.alpha, self.gamma = alpha, gamma
        nn.init.constant_(self.bias, -math.log(99))

    def confidence(self, logits: Tensor) -> Tensor:
        return logits.amax(-1)

    def cost(self, logits: Tensor, slots: Tensor) -> Tensor:
        p = logits.gather(-1, slots).sigmoid()
        as_object = -self.alpha * (1 - p) ** self.gamma * (p + 1e-8).log()
        as_background = -(1 - self.alpha) * p**self.gamma * (1 - p + 1e-8).log()
        return as_object - as_background

    def loss(self, logits: Tensor, slots: Tensor, normalizer: Tensor | float) -> Tensor:
        truth = F.one_hot(slots, self.background + 1)[..., :-1].to(logits.dtype)
        return sigmoid_focal_loss(logits, truth, self.alpha, self.gamma).sum((1, 2, 3)) / normalizer

    def best(self, logits: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        pairs = logits[..., self.named].flatten(1)
        best, index = pairs.topk(min(count, pairs.shape[1]))
        return best.sigmoid(), index // len(self.named), index % len(self.named)
