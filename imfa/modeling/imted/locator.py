"""Single-object localisation (Table 1). The paper gives no heads or losses, so these are ours."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn
from torchvision.ops import box_convert, generalized_box_iou_loss

from imfa.modeling.base import Inputs, Model, Outputs
from imfa.modeling.classes import ClassTable
from imfa.modeling.images import Batcher
from imfa.modeling.imted.vit import EPS, ViT
from imfa.modeling.layers import ExactLinear, start_constant


class MeanHead(nn.Module):
    """In place of a `DecoderHead`, for the encoder alone."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width, EPS)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.norm(tokens.mean(1))


class Locator(Model):
    """Predicts one class and one box from all tokens of a square image.

    It trains with cross-entropy and DETR's box losses, on each image's first object.
    """

    CLASS_LAYERS = ("cls_score",)
    COMPILED = ("encoder.forward",)
    PRETRAINED_PARTS: ClassVar = {"encoder": "encoder", "norm": "norm", "decoder": "head"}

    def __init__(
        self, classes: ClassTable, batcher: Batcher, encoder: ViT, head: nn.Module, width: int
    ) -> None:
        super().__init__(classes)
        self.batcher, self.encoder, self.head = batcher, encoder, head
        self.norm = nn.LayerNorm(encoder.width, EPS)
        self.cls_score, self.bbox_pred = ExactLinear(width, len(classes)), ExactLinear(width, 4)
        start_constant(self.bbox_pred)

    def process(self, inputs: Inputs) -> Outputs:
        images = self.batcher([sample["image"] for sample in inputs])
        (features,) = self.encoder(images.tensor, [len(self.encoder.blocks) - 1]).values()
        vectors = self.head(self.norm(features.flatten(2).transpose(1, 2)))
        logits = self.cls_score(vectors)
        boxes = box_convert(self.bbox_pred(vectors).sigmoid(), "cxcywh", "xyxy")
        if self.training:
            return self.losses(logits, boxes, [sample["instances"] for sample in inputs])
        scores, classes = logits.softmax(-1).max(-1, keepdim=True)
        results = []
        for i, (sample, (height, width)) in enumerate(zip(inputs, images.image_sizes, strict=True)):
            size = sample.get("height", height), sample.get("width", width)
            box = Boxes(boxes[i, None] * boxes.new_tensor(size[::-1] * 2))
            found = Instances(size, pred_boxes=box, scores=scores[i], pred_classes=classes[i])
            results.append({"instances": found})
        return results

    def losses(self, logits: Tensor, boxes: Tensor, truths: list[Instances]) -> dict[str, Tensor]:
        used = [index for index, truth in enumerate(truths) if len(truth)]
        classes = torch.cat([truth.gt_classes[:1] for truth in truths]).to(logits.device)
        targets = torch.cat(
            [t.gt_boxes.tensor[:1].cpu() / torch.tensor(t.image_size[::-1] * 2) for t in truths]
        ).to(boxes)
        sums = {
            "loss_cls": F.cross_entropy(logits[used], classes, reduction="sum"),
            "loss_bbox": 5 * F.l1_loss(boxes[used], targets, reduction="sum"),
            "loss_giou": 2 * generalized_box_iou_loss(boxes[used], targets, reduction="sum"),
        }
        return {name: total / max(1, len(used)) for name, total in sums.items()}
