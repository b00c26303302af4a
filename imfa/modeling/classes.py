"""Class tables: the name of each output slot of a class head, or None for an unused slot.

Targets and results number the named slots only, in order.
"""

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
    """For each joint, the one that a mirror turns it into: "left_eye" for "right_eye"."""
    twins = [
        name.replace("left", "right") if "left" in name else name.replace("right", "left")
        for name in joints
    ]
    return [joints.index(twin) if twin in joints else index for index, twin in enumerate(twins)]
