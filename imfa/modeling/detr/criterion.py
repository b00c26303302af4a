"""Set prediction: one-to-one matching and losses, for all stages at once."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from imfa.modeling.detr.class_heads import ClassHead
from imfa.modeling.detr.values import Prediction, Targets


class BoxDistances(nn.Module):
    """Between boxes [..., 4] that broadcast. `eps` is added to the GIoU's denominators."""

    def __init__(self, eps: float) -> None:
        super().__init__()
        self.eps = eps

    def forward(self, a: Tensor, b: Tensor) -> dict[str, Tensor]:
        def area(sides: Tensor) -> Tensor:
            return sides[..., 0] * sides[..., 1]

        lows = [box[..., :2] - box[..., 2:] / 2 for box in (a, b)]
        highs = [box[..., :2] + box[..., 2:] / 2 for box in (a, b)]
        overlap = area((torch.minimum(*highs) - torch.maximum(*lows)).clamp(min=0))
        hull = area(torch.maximum(*highs) - torch.minimum(*lows))
        union = area(a[..., 2:]) + area(b[..., 2:]) - overlap
        giou = overlap / (union + self.eps) - (hull - union) / (hull + self.eps)
        return {"bbox": (a - b).abs().sum(-1), "giou": 1 - giou}


class PointDistances(nn.Module):
    def forward(self, a: Tensor, b: Tensor) -> dict[str, Tensor]:
        return {"kpts": (a - b).abs().sum(-1)}


class SetCriterion(nn.Module):
    """The weights are keyed by "ce", for the class, and by the names of the `distances`."""

    def __init__(
        self,
        distances: nn.Module,
        cost_weights: Mapping[str, float],
        loss_weights: Mapping[str, float],
    ) -> None:
        super().__init__()
        self.distances = distances
        self.cost_weights, self.loss_weights = dict(cost_weights), dict(loss_weights)

    def forward(
        self, predictions: Sequence[Prediction], targets: Targets, head: ClassHead
    ) -> dict[str, Tensor]:
        """The weighted losses, each summed over the stages."""
        terms = self.terms(predictions, targets, head)
        return {f"loss_{name}": self.loss_weights[name] * terms[name].sum() for name in terms}

    def terms(
        self, predictions: Sequence[Prediction], targets: Targets, head: ClassHead
    ) -> dict[str, Tensor]:
        """The unweighted losses, each [stages]."""
        logits, coords = (torch.stack(part) for part in zip(*predictions, strict=True))
        stage, image, query, target = self.match(logits, coords, targets, head)
        slots = logits.new_full(logits.shape[:3], head.background, dtype=torch.int64)
        slots[stage, image, query] = head.named[targets.classes[image, target]]
        terms = {"ce": head.loss(logits, slots, targets.normalizer)}
        distances = self.distances(coords[stage, image, query], targets.coords[image, target])
        weights = targets.weights[image, target] / targets.normalizer
        return terms | {name: (value * weights).sum(1) for name, value in distances.items()}

    @torch.no_grad()
    def match(self, logits: Tensor, coords: Tensor, targets: Targets, head: ClassHead) -> Tensor:
        """[4, stages, pairs]: the stage, image, query and target of each matched pair."""
        slots = head.named[targets.classes][None, :, None].expand(*logits.shape[:3], -1)
        costs = self.distances(coords[:, :, :, None], targets.coords[None, :, None])
        costs["ce"] = head.cost(logits, slots)
        total = torch.stack([self.cost_weights[name] * cost for name, cost in costs.items()]).sum(0)
        # A diverged model must still reach its loss, which is where the trainer reports it.
        on_host = total.nan_to_num(0, 0, 0).cpu().numpy()
        pairs = []
        for stage, image in np.ndindex(on_host.shape[:2]):
            rows = linear_sum_assignment(on_host[stage, image, :, : targets.counts[image]])
            pairs.append(np.stack(np.broadcast_arrays(stage, image, *rows)))
        joined = np.concatenate(pairs, axis=1)
        joined = joined.reshape(4, len(logits), joined.shape[1] // len(logits))
        return torch.from_numpy(joined).to(logits.device)
