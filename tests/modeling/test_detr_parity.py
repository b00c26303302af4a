import pytest
import torch
from detectron2.structures import Boxes, Instances, Keypoints
from torchvision.ops import box_convert

from imfa.checkpoints import layouts
from imfa.modeling import COCO_CLASSES, COCO_SLOTS
from tests import parity
from tests.parity import close, seeded

DETECTORS = ["dab_detr_r50", "dab_detr_r50_imfa", "conditional_detr_r50", "anchor_detr_r50"]


def class_numbers(ids):
    return torch.tensor([COCO_CLASSES.index(COCO_SLOTS[slot]) for slot in ids], dtype=torch.int64)


def check_training(model, case, wanted, batch):
    """Each stage's losses, their weighted sum, and every trained tensor's gradient norm."""
    model.train()
    images = [
        sample["image"].flip(0) if case.startswith("prtr") else sample["image"] for sample in batch
    ]
    with torch.no_grad():
        stages = model.stages(model.batcher(images))
        targets = model.targets([sample["instances"] for sample in batch])
        terms = model.criterion.terms(
            [stage.prediction for stage in stages], targets, model.class_head
        )
    close(stages[-1].prediction.logits[:, wanted["batch_queries"]], wanted["batch_logits"], 1e-3)
    for name, values in terms.items():
        close(values, wanted[f"loss_{name}"], rtol=1e-4)

    total = sum(model(batch).values())
    close(total, wanted["loss_total"], rtol=1e-4)
    total.backward()
    rules, _ = layouts.recognise(wanted["grad_keys"])
    norms = {name: p.grad.norm() for name, p in model.named_parameters() if p.requires_grad}
    twins = {
        "transformer.class_embed.w": "class_embed.w",
        "transformer.class_embed.b": "class_embed.b",
        "transformer.decoder.bbox_embed": "bbox_embed",
    }
    for key, norm in zip(wanted["grad_keys"], wanted["grad_norms"], strict=True):
        for twin, original in twins.items():
            key = key.replace(twin, original)
        ours = norms.pop(layouts.rename(key, rules))
        if norm > 1e-3:
            close(ours, norm, rtol=0.01)
    assert not norms
    return stages


@pytest.mark.parametrize("case", DETECTORS)
def test_detector(case, path, device, tmp_path):
    wanted = parity.expected(case)
    model = parity.model(case, tmp_path, device, ["dims.dropout=0"])
    height, width, seed = wanted["height"], wanted["width"], wanted["seed"]
    image = seeded.image(height, width, seed)
    with torch.no_grad():
        stages = model.stages(model.batcher([image]))
        found = model([{"image": image}])[0]["instances"]
    close(stages[-1].prediction.logits[0], wanted["logits"], 1e-3)
    close(torch.cat([stage.prediction.coords for stage in stages]), wanted["stage_boxes"], 1e-4)
    detections = wanted | {"classes": class_numbers(wanted["classes"])}
    parity.same_detections(found, detections, 2.5e-4, 1.5e-4 * width)
    for index, chosen in enumerate(wanted.get("stage_indices", [])):
        samples = stages[index + 1].samples
        queries, order = samples.queries[0].sort()
        close(queries, chosen)
        close(samples.xy[0, order], wanted["stage_keypoints"][index], 1e-4)
        close(samples.scale_weights[0, order], wanted["stage_scale_weights"][index], 1e-4)

    batch = []
    for number, picture in enumerate([image, seeded.image(192, 256, seed + 1)]):
        size, mine = tuple(picture.shape[1:]), wanted["target_image"] == number
        boxes = box_convert(wanted["target_boxes"][mine], "cxcywh", "xyxy") * torch.tensor(
            size[::-1] * 2
        )
        classes = class_numbers(wanted["target_classes"][mine])
        batch.append(
            {
                "image": picture,
                "instances": Instances(size, gt_boxes=Boxes(boxes), gt_classes=classes),
            }
        )
    stages = check_training(model, case, wanted, batch)
    close(stages[-1].prediction.coords, wanted["batch_boxes"], 1e-4)
    for stage, chosen in zip(stages[1:], wanted.get("batch_stage_indices", []), strict=False):
        close(stage.samples.queries.sort().values, chosen)


def test_prtr(path, device, tmp_path):
    wanted = parity.expected("prtr_r50")
    model = parity.model("prtr_r50", tmp_path, device)
    crops = [seeded.image(384, 288, wanted["seed"] + number) for number in (0, 1)]
    with torch.no_grad():
        stages = model.stages(model.batcher([crops[0].flip(0)]))
        close(stages[-1].prediction.logits[0], wanted["logits"], 1e-3)
        close(
            torch.cat([stage.prediction.coords for stage in stages]), wanted["stage_coords"], 1e-4
        )
        for model.flip_test, joints, scores in [
            (False, "joints", "joint_scores"),
            (True, "flip_test_joints", "flip_test_scores"),
        ]:
            person = model([{"image": crops[0]}])[0]["instances"].pred_keypoints[0]
            close(person[:, :2], wanted[joints], 1e-4 * 384)
            close(person[:, 2], wanted[scores], 2.5e-4)

    pixels = wanted["target_joints"] * torch.tensor([288, 384])
    people = torch.cat([pixels, wanted["target_weights"][..., None]], dim=-1)
    batch = [
        {"image": crop, "instances": Instances((384, 288), gt_keypoints=Keypoints(person[None]))}
        for crop, person in zip(crops, people, strict=True)
    ]
    stages = check_training(model, "prtr_r50", wanted, batch)
    close(stages[-1].prediction.coords, wanted["batch_coords"], 1e-4)
