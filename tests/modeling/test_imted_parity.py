import pytest
import torch
import torch.nn.functional as F
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage

from imfa.ops.rois import box_levels
from tests import parity
from tests.parity import close, seeded

CASES = [
    "imted_faster_rcnn_vit_small",
    "imted_faster_rcnn_vit_base",
    "imted_faster_rcnn_vit_large",
    "imted_mask_rcnn_vit_small",
]


@pytest.mark.parametrize("case", CASES)
@torch.no_grad()
def test_rcnn(case, path, device, tmp_path):
    wanted = parity.expected(case)
    kept = wanted["proposals_per_image"]
    model = parity.model(
        case, tmp_path, device, [f"model.proposal_generator.post_nms_topk=[{kept},{kept}]"]
    )
    size = wanted["height"], wanted["width"]
    image = seeded.image(*size, wanted["seed"])
    images = model.batcher([image])
    features = model.backbone(images.tensor)
    close(features["encoder"][0, ::8], wanted["encoder"], 1e-4)
    for name, step in {"p2": 4, "p3": 2, "p4": 1, "p5": 1, "p6": 1}.items():
        close(features[name][0, ::16, ::step, ::step], wanted[name], 1e-4)

    rpn, heads = model.proposal_generator, model.roi_heads
    proposals = rpn(images, features)[0][0][:50]
    close(proposals.objectness_logits.sigmoid(), wanted["proposal_scores"], 1e-4)
    apart = (proposals.proposal_boxes.tensor.cpu() - wanted["proposals"][:, None]).abs().amax(-1)
    assert apart.amin(1).max() < 1e-2

    rois = Boxes(wanted["rois"].to(device))
    close(2 + box_levels(F.pad(rois.tensor, (1, 0)), [4, 8, 16, 32]), wanted["roi_levels"])
    tokens = heads.box_pooler([features[name] for name in heads.box_in_features], [rois])
    # The release keeps the features before the norm, of which ours are an affine map per token.
    norm = heads.box_pooler.norm
    standard = ((tokens - norm.bias) / norm.weight)[..., ::32].cpu()
    before = wanted["roi_features"].flatten(2).transpose(1, 2)
    standard, before = (x - x.mean(-1, keepdim=True) for x in (standard, before))
    scale = before.norm(dim=-1, keepdim=True) / standard.norm(dim=-1, keepdim=True).clamp(min=1e-9)
    close(standard * scale, before, 1e-4)
    logits, deltas = heads.box_predictor(heads.box_head(tokens))
    close(logits, wanted["roi_logits"], 1e-4)
    close(deltas, wanted["roi_deltas"], 1e-4)

    found = model([{"image": image}])[0]["instances"]
    assert len(found) == len(wanted["scores"])
    match = parity.same_detections(found, wanted, 1e-4, 1e-2)
    if heads.mask_on:
        pooled = heads.mask_pooler([features[name] for name in heads.mask_in_features], [rois])
        close(heads.mask_head.layers(pooled)[:, 17], wanted["roi_mask_logits"], 1e-4)
        close(found.pred_masks.cpu()[match].sum((1, 2)), wanted["mask_areas"], 1)

    truth = Instances(size, gt_boxes=Boxes(wanted["gt_boxes"]), gt_classes=wanted["gt_classes"]).to(
        device
    )
    given = Instances(size, proposal_boxes=rois, objectness_logits=logits[:, 0])
    rpn.batch_size_per_image, heads.mask_on = 10**6, False  # so that every anchor is sampled
    with EventStorage() as storage:
        losses = rpn.train()(images, features, [truth])[1]
        losses |= heads.train()(images, features, [given], [truth])[1]
    assert storage.latest()["rpn/num_pos_anchors"][0] == wanted["rpn_positives"]
    assert storage.latest()["rpn/num_neg_anchors"][0] == wanted["rpn_negatives"]
    theirs = {"loss_box_reg": "loss_box", "loss_rpn_loc": "loss_rpn_box"}
    assert len(losses) == 4
    for name, loss in losses.items():
        close(loss, wanted[theirs.get(name, name)], rtol=1e-4)
