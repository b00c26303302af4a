"""COCO's few-shot split: PASCAL VOC's 20 classes are novel."""

from imfa.modeling import COCO_CLASSES

from .coco import COCO

NOVEL = [
    *("person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "boat", "bird", "cat"),
    *("dog", "horse", "sheep", "cow", "bottle", "chair", "couch", "potted plant", "dining table"),
    "tv",
]
BASE = [name for name in COCO_CLASSES if name not in NOVEL]

# FsDet's files, on COCO 2014 images.
SPLITS = f"{COCO}split"
IMAGES = [f"{COCO}/train2014", f"{COCO}/val2014"]
