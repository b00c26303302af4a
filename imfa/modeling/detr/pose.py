"""PRTR's second stage: the joints of the one person in each crop."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.structures import Instances
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from imfa.modeling.base import Inputs, Outputs
from imfa.modeling.classes import mirrored_joints
from imfa.modeling.detr.network import SetPredictor
from imfa.modeling.detr.values import Prediction, Targets


class Prtr(SetPredictor):
    """The classes are the joints. Targets are `gt_keypoints` [1, joints, 3], as (x, y, labelled)
    in crop pixels, and results are `pred_keypoints` of that shape, as (x, y, score).

    Args:
        flip_test: average the result with that of the mirrored crop.
        bgr: reverse the colours before normalising, as the released weights need.
    """

    def __init__(self, flip_test: bool, bgr: bool, **parts: Any) -> None:
        super().__init__(**parts)
        self.flip_test, self.bgr = flip_test, bgr
        if len(self.get_parameter("transformer.decoder.queries")) < len(self.classes):
            raise ValueError(
                f"each of the {len(self.classes)} joints needs a query; raise dims.queries"
            )

    def process(self, inputs: Inputs) -> Outputs:
        crops = [sample["image"].flip(0) if self.bgr else sample["image"] for sample in inputs]
        images = self.batcher(crops)
        stages = self.stages(images)
        if self.training:
            return self.losses(stages, self.targets([sample["instances"] for sample in inputs]))
        joints = self.decode(stages[-1].prediction)
        if self.flip_test:
            mirrored = self.stages(self.batcher([crop.flip(2) for crop in crops]))
            others = self.decode(mirrored[-1].prediction)[:, mirrored_joints(self.class_names)]
            others[..., 0] = 1 - others[..., 0]
            joints = (joints + others) / 2
        return [
            {
                "instances": Instances(
                    size, pred_keypoints=(person * person.new_tensor([*size[::-1], 1]))[None]
                )
            }
            for person, size in zip(joints, images.image_sizes, strict=True)
        ]

    def targets(self, truths: Sequence[Instances]) -> Targets:
        """Unlabelled joints are matched too, from (0, 0), and train only the class head."""
        like = self.class_head.weight
        joints = torch.cat([truth.gt_keypoints.tensor for truth in truths]).to(like)
        sizes = like.new_tensor([truth.image_size[::-1] for truth in truths])
        labelled = (joints[..., 2] > 0).to(like)
        people, count = labelled.shape
        classes = torch.arange(count, device=like.device).expand(people, -1)
        coords = joints[..., :2] / sizes[:, None] * labelled[..., None]
        return Targets(classes, coords, labelled, [count] * people, 2 * people)

    def decode(self, prediction: Prediction) -> Tensor:
        """[B, joints, 3] on the CPU: each joint takes a query of its own. The background logit
        is dropped before the softmax."""
        scores = prediction.logits[..., :-1].softmax(-1).transpose(1, 2).detach().cpu()
        chosen = [linear_sum_assignment(person, maximize=True)[1] for person in scores.numpy()]
        queries = torch.from_numpy(np.stack(chosen))[..., None]
        xy = prediction.coords.detach().cpu().take_along_dim(queries, dim=1)
        return torch.cat([xy, scores.gather(2, queries)], dim=-1)
