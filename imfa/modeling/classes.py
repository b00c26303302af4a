"""Class tables: the name of each output slot of a class head, or None for an unused slot.

Targets and results number the named slots only, in order.
"""

import re
from collections.abc import Sequence

from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES, COCO_PERSON_KEYPOINT_NAMES

ClassTable = Sequence[str | None]

_COCO = {category["id"]: category["name"] for category in COCO_CATEGORIES if category["isthing"]}

COCO_CLASSES: list[str] = list(_COCO.values())
COCO_SLOTS: list[str | None] = [_COCO.get(slot) for slot in range(91)]  # slot = category id
COCO_JOINTS: list[str] = list(COCO_PERSON_KEYPOINT_NAMES)


def class_names(classes: ClassTable) -> list[str]:
    return [name for name in classes if name is not None]


def class_count(classes: ClassTable) -> int:
    return len(classes)


def mirrored_joints(joints: Sequence[str]) -> list[int]:
    """For each joint, the one that a mirror turns it into: "left_eye" for "right_eye", "LeftEye"
    for "RightEye", "eye_l" for "eye_r". Joints on no side stay."""
    other = {"left": "right", "right": "left", "l": "r", "r": "l"}
    words = [re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+", name) for name in joints]
    names = [[word.lower() for word in name] for name in words]
    twins = [[other.get(word, word) for word in name] for name in names]
    return [names.index(twin) if twin in names else index for index, twin in enumerate(twins)]
