"""YOLO folders and Detectron2's catalog give what the same labels give in COCO's format."""

import copy
import json
import shutil

import numpy as np
import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import register_coco_instances
from detectron2.structures import BoxMode

from imfa.data import load_dataset
from imfa.errors import UserError
from tests.helpers import train, write_coco

BOXES = [[("no", 8, 6, 40, 30), ("犬", 40, 15, 20, 45)], [], [("no", 20, 30, 10, 15)]]
LABELS = {"1": "0 0.35 0.35 0.5 0.5\n1 0.625 0.625 0.25 0.75\n", "3": "0 0.3125 0.625 0.125 0.25"}
USUAL = "train: images/train\nval: images/train\nnames: [no, 犬]"


def boxes(dataset):
    return [
        [(note["category"], *np.round(note["bbox"], 6)) for note in record["annotations"]]
        for record in dataset.records
    ]


def write_yolo(root, settings=USUAL, images="images/train", labels="labels/train", edit=str):
    for folder in (images, labels):
        (root / folder).mkdir(parents=True, exist_ok=True)
    write_coco(root / images, BOXES)
    for name, text in LABELS.items():
        (root / labels / f"{name}.txt").write_bytes(edit(text).encode())
    (root / "list.txt").write_text("".join(f"data/{images}/{n}.png\r\n" for n in "123"))
    (root / "data.yaml").write_text(settings, encoding="utf-8-sig")
    return str(root / "data.yaml")


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"settings": "train: /content/pets/images/train\nnames: [no, 犬]"},
        {"settings": "path: ../datasets/gone\ntrain: [images\\train]\nnames:\n  1: 犬\n  0: no"},
        {
            "settings": "train: ../train/images\nnc: 2\nnames: ['no', '犬']",
            "images": "train/images",
            "labels": "train/labels",
        },
        {"settings": "train: list.txt\nnames: [no, 犬]", "images": "all", "labels": "all"},
        {"edit": lambda text: "\ufeff\r\n" + text.replace("\n", " \r\n\r\n").replace(" ", "\t")},
        {"edit": lambda text: "\n".join(f"{line} 0.9" for line in text.splitlines())},
    ],
)
def test_yolo_layouts(tmp_path, layout):
    assert boxes(load_dataset(write_yolo(tmp_path, **layout), split="train")) == BOXES


def test_random_boxes_survive_yolos_format(tmp_path):
    low, high = np.sort(np.random.default_rng(0).random((2, 200, 2)), axis=0)
    lines = (f"0 {' '.join(map(str, row))}" for row in np.hstack([(low + high) / 2, high - low]))
    text = "\n".join(lines)
    path = write_yolo(tmp_path, edit=lambda _: text)
    shutil.copytree(tmp_path / "images/train", tmp_path / "images/train/.ipynb_checkpoints")
    first, _, _ = load_dataset(path, split="train").records
    expected = np.hstack([low, high - low]) * [80, 60, 80, 60]
    np.testing.assert_allclose([note["bbox"] for note in first["annotations"]], expected, atol=1e-9)


def test_yolo_polygons_are_masks(tmp_path):
    write_yolo(tmp_path, edit=lambda _: "1 0.1 0.1 0.6 0.1 0.6 0.6")
    (note,) = load_dataset(str(tmp_path), split="val", masks=True).records[0]["annotations"]
    assert note["bbox"] == [8, 6, 40, 30] and note["segmentation"] == [[8, 6, 48, 6, 48, 36]]


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"edit": lambda text: text.replace(".", ",")}, "1.txt, line 1 must be numbers"),
        ({"edit": lambda _: "0 28 21 40 30"}, "line 1 must be in fractions"),
        ({"edit": lambda _: "0 0.5 0.5 0.1"}, "neither a box nor a polygon"),
        ({"edit": lambda _: "2 0.5 0.5 0.1 0.1"}, "1.txt, line 1.*not among the categories"),
        ({"labels": "elsewhere"}, "no `train` image has labels"),
        ({"settings": "train: gone\nnames: [a]"}, "gone, which does not exist"),
        ({"settings": "train: images\nnames: {cat: 0}"}, "write `names` as"),
        ({"settings": "train: images\nnc: 3\nnames: [a, b]"}, "`nc` is 3"),
        ({"settings": "train: images/train"}, "an entry `names`"),
    ],
)
def test_yolo_faults(tmp_path, layout, message):
    with pytest.raises(UserError, match=message):
        load_dataset(write_yolo(tmp_path, **layout), split="train")


def test_yolo_trains_with_no_other_setting(tmp_path):
    data = [f"data.{split}.annotations={write_yolo(tmp_path)}" for split in ("train", "val")]
    assert "AP-犬" in train("imfa_tiny", tmp_path / "run", *data, "train.max_iter=1")["bbox"]


@pytest.fixture
def name():
    yield "pets"
    DatasetCatalog.remove("pets")
    MetadataCatalog.remove("pets")


def test_registered_coco_files_keep_their_ids(tmp_path, name):
    path, contents = write_coco(tmp_path, BOXES)
    for entry in contents["categories"]:
        entry["id"] *= 7
    for note in contents["annotations"]:
        note["category_id"] *= 7
    path.write_text(json.dumps(contents))
    register_coco_instances(name, {}, str(path), str(tmp_path))
    assert load_dataset(name, masks=True)[1:] == load_dataset(str(path), masks=True)[1:]


def test_registered_dicts_are_read_afresh_and_left_alone(tmp_path, name):
    write_coco(tmp_path, BOXES)
    note = {"bbox": np.array([8, 6, 48, 36]), "bbox_mode": BoxMode.XYXY_ABS, "category_id": 1}
    dicts = [
        {"file_name": tmp_path / "1.png", "annotations": [note | {"keypoints": [9.5, 7.5, 2]}]}
    ]
    DatasetCatalog.register(name, lambda: dicts)
    MetadataCatalog.get(name).set(thing_classes=["a", "b"], keypoint_names=["nose"])
    before = copy.deepcopy(dicts)
    (record,) = load_dataset(name, keypoints=True).records
    assert record["annotations"][0]["keypoints"] == [9, 7, 2] and str(dicts) == str(before)
    dicts[0]["annotations"][0]["category_id"] = 0
    assert boxes(load_dataset(name)) == [[("a", 8, 6, 40, 30)]]


def test_a_config_may_register_its_data(tmp_path, name):
    path, _ = write_coco(tmp_path, BOXES)
    (tmp_path / "mine.py").write_text(
        "from detectron2.data.datasets import register_coco_instances\n"
        "from imfa.config import load_config\n"
        f"register_coco_instances('pets', {{}}, '{path}', '{tmp_path}')\n"
        "globals().update(load_config('imfa_tiny'))\n"
        "data.train.annotations = data.val.annotations = 'pets'\n"
    )
    assert "AP-no" in train(tmp_path / "mine.py", tmp_path / "run", "train.max_iter=1")["bbox"]
