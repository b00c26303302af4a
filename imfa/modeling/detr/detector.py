"""The DETR family's box detector."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from detectron2.structures import Boxes, Instances
from detectron2.utils import comm
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import box_convert

from imfa.modeling.base import Inputs, Outputs
from imfa.modeling.detr.network import SetPredictor
from imfa.modeling.detr.values import Prediction, Targets


class Detr(SetPredictor):
    """Keeps the best `detections` of each image, or `min_detections` if that is more, with no
    threshold, clipping or NMS."""

    def __init__(self, detections: int, min_detections: int = 0, **parts: Any) -> None:
        super().__init__(**parts)
        self.detections = max(detections, min_detections)

    def process(self, inputs: Inputs) -> Outputs:
        images = self.batcher([sample["image"] for sample in inputs])
        stages = self.stages(images)
        if self.training:
            truths = [sample["instances"] for sample in inputs]
            return self.losses(stages, self.targets(truths, inputs[0].get("objects_per_image")))
        sizes = [
            (sample.get("height", height), sample.get("width", width))
            for sample, (height, width) in zip(inputs, images.image_sizes, strict=True)
        ]
        return [{"instances": found} for found in self.detect(stages[-1].prediction, sizes)]

    @property
    def query_count(self) -> int:
        """How many objects it can find in an image."""
        return self.transformer.decoder.start(1, self.transformer.position).content.shape[1]

    def split(self, inputs: Inputs, parts: int) -> list[Inputs]:
        mean = {"objects_per_image": self.objects_per_image([x["instances"] for x in inputs])}
        return super().split([sample | mean for sample in inputs], parts)

    def objects_per_image(self, truths: Sequence[Instances]) -> Tensor:
        """Over all processes, whose batches count as having at least one object between them."""
        total = self.class_head.weight.new_full((), sum(map(len, truths)))
        if comm.get_world_size() > 1:
            dist.all_reduce(total)
        return total.clamp(min=1) / (len(truths) * comm.get_world_size())

    def targets(self, truths: Sequence[Instances], per_image: Tensor | None = None) -> Targets:
        """Losses are divided by the whole batch's objects, in proportion to these images."""
        boxes = []
        for truth in truths:
            corners = truth.gt_boxes.tensor / truth.gt_boxes.tensor.new_tensor(
                truth.image_size[::-1] * 2
            )
            boxes.append(box_convert(corners, "xyxy", "cxcywh"))
        like = self.class_head.weight
        classes = pad_sequence([truth.gt_classes for truth in truths], batch_first=True)
        coords = pad_sequence(boxes, batch_first=True).to(like, non_blocking=True)
        counts = [len(truth) for truth in truths]
        if per_image is None:
            per_image = self.objects_per_image(truths)
        classes = classes.to(like.device, torch.int64, non_blocking=True)
        return Targets(
            classes, coords, like.new_ones(classes.shape), counts, per_image * len(truths)
        )

    def best(self, prediction: Prediction) -> tuple[Tensor, Tensor, Tensor]:
        """Corners [B, N, 4] in 0..1, scores [B, N] and classes [B, N], best first."""
        scores, queries, classes = self.class_head.best(prediction.logits, self.detections)
        boxes = prediction.coords.take_along_dim(queries[..., None], 1)
        return box_convert(boxes, "cxcywh", "xyxy"), scores, classes

    def detect(self, prediction: Prediction, sizes: Sequence[tuple[int, int]]) -> list[Instances]:
        boxes, scores, classes = self.best(prediction)
        scales = torch.tensor([size[::-1] * 2 for size in sizes])
        boxes = boxes * scales.to(boxes.device, non_blocking=True)[:, None]
        return [
            Instances(size, pred_boxes=Boxes(boxes[i]), scores=scores[i], pred_classes=classes[i])
            for i, size in enumerate(sizes)
        ]
