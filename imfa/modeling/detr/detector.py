"""The DETR family's box detector."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from detectron2.structures import Boxes, Instances
from detectron2.utils import comm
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
            return self.losses(stages, self.targets([sample["instances"] for sample in inputs]))
        sizes = [
            (sample.get("height", height), sample.get("width", width))
            for sample, (height, width) in zip(inputs, images.image_sizes, strict=True)
        ]
        return [{"instances": found} for found in self.detect(stages[-1].prediction, sizes)]

    def targets(self, truths: Sequence[Instances]) -> Targets:
        """Losses are divided by the number of objects, averaged over the processes."""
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
        total = like.new_full((), sum(counts) / comm.get_world_size())
        if comm.get_world_size() > 1:
            dist.all_reduce(total)
        classes = classes.to(like.device, torch.int64, non_blocking=True)
        return Targets(classes, coords, like.new_ones(classes.shape), counts, total.clamp(min=1))

    def detect(self, prediction: Prediction, sizes: Sequence[tuple[int, int]]) -> list[Instances]:
        scores, queries, classes = self.class_head.best(prediction.logits, self.detections)
        boxes = box_convert(
            prediction.coords.take_along_dim(queries[..., None], 1), "cxcywh", "xyxy"
        )
        scales = torch.tensor([size[::-1] * 2 for size in sizes])
        boxes = boxes * scales.to(boxes.device, non_blocking=True)[:, None]
        return [
            Instances(size, pred_boxes=Boxes(boxes[i]), scores=scores[i], pred_classes=classes[i])
            for i, size in enumerate(sizes)
        ]
