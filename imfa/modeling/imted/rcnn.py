"""The two-stage detector."""

from typing import ClassVar

from detectron2.modeling import Backbone, ROIHeads, detector_postprocess
from detectron2.modeling.proposal_generator import RPN

from imfa.modeling.base import Inputs, Model, Outputs
from imfa.modeling.classes import ClassTable
from imfa.modeling.images import Batcher
from imfa.modeling.layers import adopt_layers


class Rcnn(Model):
    """Detectron2's GeneralizedRCNN, with named classes and channels-last input."""

    CLASS_LAYERS = ("roi_heads.box_predictor.cls_score", "roi_heads.mask_head.predictor")
    RESET_LAYERS = ("roi_heads.box_predictor.bbox_pred",)  # as the released few-shot recipe does
    COMPILED = ("backbone.forward", "proposal_generator.rpn_head.forward")
    PRETRAINED_PARTS: ClassVar = {
        "encoder": "backbone.encoder",
        "norm": "roi_heads.box_pooler.norm",
        "decoder": "roi_heads.box_head",
    }

    def __init__(
        self,
        classes: ClassTable,
        batcher: Batcher,
        backbone: Backbone,
        proposal_generator: RPN,
        roi_heads: ROIHeads,
    ) -> None:
        super().__init__(classes)
        counts = {roi_heads.num_classes, roi_heads.box_predictor.num_classes}
        if counts != {len(self.class_names)}:
            raise ValueError(
                f"num_classes is {' and '.join(map(str, counts))}, but there are"
                f" {len(self.class_names)} classes. Leave it alone: it follows the data"
            )
        self.batcher, self.backbone = batcher, backbone
        self.proposal_generator, self.roi_heads = proposal_generator, roi_heads
        adopt_layers(self)

    def process(self, inputs: Inputs) -> Outputs:
        images = self.batcher([sample["image"] for sample in inputs])
        truths = None
        if self.training:
            truths = [sample["instances"].to(images.device) for sample in inputs]
        features = self.backbone(images.tensor)
        proposals, proposal_losses = self.proposal_generator(images, features, truths)
        results, losses = self.roi_heads(images, features, proposals, truths)
        if self.training:
            return losses | proposal_losses
        return [
            {
                "instances": detector_postprocess(
                    found, sample.get("height", h), sample.get("width", w)
                )
            }
            for found, sample, (h, w) in zip(results, inputs, images.image_sizes, strict=True)
        ]
