"""Each detector from one picture to its detections, on tensors alone, as an exporter needs it.

The input is RGB uint8 [H, W, 3]. The outputs are boxes [N, 4] as corners in its pixels, scores [N]
and classes [N], best first, and from a mask head, probabilities [N, 28, 28] that span each box.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import nms

from imfa.errors import UserError
from imfa.modeling import Detr, Model, Rcnn, ScreenedHeads, TokenPooler
from imfa.modeling.imted.backbone import STRIDES
from imfa.ops.rois import align


def graph_of(model: Model) -> "DetrGraph | RcnnGraph":
    if isinstance(model, Detr):
        return DetrGraph(model).eval()
    if isinstance(model, Rcnn):
        return RcnnGraph(model).eval()
    raise UserError("only box and mask detectors can be exported, not pose or localisation models")


def _batch(model: Detr | Rcnn, image: Tensor) -> tuple[Tensor, Tensor]:
    """Also the picture's far corner, twice over."""
    height, width = image.shape[:2]
    extent = torch.stack([torch.full((), side, dtype=torch.int64) for side in (width, height) * 2])
    right, below = (model.batcher.padded(side) - side for side in (width, height))
    pixels = F.pad(model.batcher.normalise(image).permute(2, 0, 1), (0, right, 0, below))
    return pixels[None], extent.float()


class DetrGraph(nn.Module):
    outputs = ("boxes", "scores", "classes")

    def __init__(self, model: Detr) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        pixels, extent = _batch(self.model, image)
        boxes, scores, classes = self.model.best(self.model.run(pixels, None)[-1].prediction)
        return boxes[0] * extent, scores[0], classes[0]


def _suppress(boxes: Tensor, scores: Tensor, groups: Tensor, extent: Tensor, iou: float) -> Tensor:
    """NMS within each group, which are moved apart for it. The survivors' indices, best first."""
    return nms(boxes + groups[:, None] * (extent.amax(0) + 1), scores, iou)


def _first(index: Tensor, count: int) -> Tensor:
    """`index[:count]`, where the length is not known until it runs."""
    first = index[torch.arange(index.shape[0]) < count]
    torch._check(first.shape[0] <= count)
    return first


def _clip(boxes: Tensor, extent: Tensor) -> Tensor:
    return boxes.clamp(min=0).minimum(extent)


def _shortest_side(boxes: Tensor) -> Tensor:
    return torch.minimum(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1])


class RcnnGraph(nn.Module):
    """Detectron2's own steps between the layers branch on values, so they are restated here."""

    def __init__(self, model: Rcnn) -> None:
        super().__init__()
        self.model = model
        self.outputs = DetrGraph.outputs + ("masks",) * model.roi_heads.mask_on

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        heads = self.model.roi_heads
        pixels, extent = _batch(self.model, image)
        features = self.model.backbone(pixels)
        proposals, objectness = self.propose(features, extent)
        tokens = self.pool(heads.box_pooler, features, heads.box_in_features, proposals)
        if isinstance(heads, ScreenedHeads):
            vectors, kept = heads.decode(tokens, objectness)
            proposals = proposals[kept]
        else:
            vectors = heads.box_head(tokens)
        boxes, scores, classes = self.select(vectors, proposals, extent)
        if not heads.mask_on:
            return boxes, scores, classes
        # A blank box goes along, as convolutions refuse an empty batch.
        padded = F.pad(boxes, (0, 0, 0, 1))
        pooled = self.pool(heads.mask_pooler, features, heads.mask_in_features, padded)
        masks = heads.mask_head.layers(pooled)[torch.arange(boxes.shape[0]), classes]
        return boxes, scores, classes, masks.sigmoid()

    def propose(self, features: dict[str, Tensor], extent: Tensor) -> tuple[Tensor, Tensor]:
        rpn = self.model.proposal_generator
        maps, count = [features[name] for name in rpn.in_features], rpn.pre_nms_topk[False]
        levels = []
        for anchors, logits, deltas in zip(
            rpn.anchor_generator(maps), *rpn.rpn_head(maps), strict=True
        ):
            deltas = deltas[0].permute(1, 2, 0).reshape(-1, 4)
            boxes = rpn.box2box_transform.apply_deltas(deltas, anchors.tensor)
            # Empty boxes fill up a level that has too few anchors.
            logits = F.pad(logits[0].permute(1, 2, 0).flatten(), (0, count), value=-1e30)
            logits, best = logits.topk(count)
            levels.append((F.pad(boxes, (0, 0, 0, count))[best], logits))
        boxes, logits = map(torch.cat, zip(*levels, strict=True))
        boxes, groups = _clip(boxes, extent), torch.arange(len(maps) * count) // count
        (sized,) = (_shortest_side(boxes) > rpn.min_box_size).nonzero(as_tuple=True)
        kept = _suppress(boxes[sized], logits[sized], groups[sized], extent, rpn.nms_thresh)
        kept = sized[_first(kept, rpn.post_nms_topk[False])]
        torch._check(kept.shape[0] > 0)  # norms and convolutions ask
        return boxes[kept], logits[kept]

    def pool(
        self, pooler: Any, features: dict[str, Tensor], names: list[str], boxes: Tensor
    ) -> Tensor:
        maps, rois = [features[name] for name in names], F.pad(boxes, (1, 0))
        if isinstance(pooler, TokenPooler):
            return pooler.pool(maps, rois)
        return align(maps, [STRIDES[name] for name in names], rois, pooler.output_size[0])

    def select(self, vectors: Tensor, proposals: Tensor, extent: Tensor) -> tuple[Tensor, ...]:
        last = self.model.roi_heads.box_predictor
        logits, deltas = last(vectors)
        scores = logits.softmax(1)[:, :-1]
        rois, classes = (scores > last.test_score_thresh).nonzero(as_tuple=True)
        deltas = deltas.unflatten(1, (last.num_classes, 4))[rois, classes]
        boxes = _clip(last.box2box_transform.apply_deltas(deltas, proposals[rois]), extent)
        scores = scores[rois, classes]
        kept = _suppress(boxes, scores, classes, extent, last.test_nms_thresh)
        kept = _first(kept, last.test_topk_per_image)
        kept = kept[_shortest_side(boxes[kept]) > 0]
        return boxes[kept], scores[kept], classes[kept]
