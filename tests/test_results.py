import pytest
import torch
from detectron2.evaluation.coco_evaluation import instances_to_coco_json
from detectron2.structures import Boxes, Instances

from imfa.results import coco_results


@pytest.mark.parametrize("size", [(1, 1), (9, 1), (13, 22)])
@pytest.mark.parametrize("count", [0, 40])
def test_results_are_detectron2s(size, count):
    """The masks run from empty, through a few specks, to full."""
    found = Instances(
        size,
        pred_boxes=Boxes(torch.rand(count, 4)),
        scores=torch.rand(count),
        pred_classes=torch.randint(3, (count,)),
        pred_masks=torch.rand(count, *size) < torch.linspace(1, 0, count)[:, None, None] ** 4,
    )
    assert coco_results(found, 7) == instances_to_coco_json(found, 7)
