import json

import numpy as np
import pytest
from PIL import Image

from imfa.data import load_dataset
from imfa.data.images import read_image
from imfa.errors import UserError
from tests.helpers import write_coco

BOXES = [[("cat", 1, 2, 30, 20), ("犬", 40, 10, 10, 40)], [], [("cat", 5, 5, 9, 9)]]


def read(path, contents, encoding="utf-8", **options):
    path.write_text(json.dumps(contents, ensure_ascii=False), encoding=encoding)
    return load_dataset(str(path), str(path.parent), **options)


def summary(dataset):
    notes = [[(n["category"], *n["bbox"]) for n in r["annotations"]] for r in dataset.records]
    return dataset.classes, notes, [(r["height"], r["width"]) for r in dataset.records]


def each(section, **changes):
    def change(contents):
        for entry in contents[section]:
            for key, function in changes.items():
                entry.pop(key) if function is None else entry.update({key: function(entry[key])})

    return change


def extra(**fields):
    return lambda contents: contents["annotations"].append(contents["annotations"][0] | fields)


@pytest.mark.parametrize(
    "change",
    [
        each("annotations", id=None, area=None, iscrowd=None, segmentation=None),
        each("annotations", id=lambda _: 0, image_id=str, category_id=float),
        each("annotations", bbox=lambda box: list(map(str, box)), segmentation=lambda _: [[]]),
        each("categories", name=lambda name: f" {name} "),
        each("images", height=None, width=None, id=str),
        each("images", file_name=lambda name: f".\\{name}"),
        lambda contents: contents["categories"].extend(contents["categories"][::-1]),
        lambda contents: contents["categories"].reverse(),
        extra(bbox=[5, 5, 0, 0]),
        extra(bbox=[5, 5, -3, 4]),
        extra(bbox=[float("nan"), 5, 3, 4]),
        extra(bbox=[500, 5, 3, 4]),
        extra(image_id=99),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_real_exports_read_as_clean_ones(tmp_path, change, encoding):
    path, contents = write_coco(tmp_path, BOXES)
    change(contents)
    assert summary(read(path, contents, encoding)) == (["cat", "犬"], BOXES, [(60, 80)] * 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda contents: contents.pop("categories"), "no list of `categories`"),
        (each("categories", name=lambda _: None), "its name is empty"),
        (each("images", height=lambda _: float("inf")), "infinity"),
        (each("images", id=lambda _: 1), "another image has this id"),
        (each("images", file_name=lambda _: "gone.png"), "gone.png"),
        (each("images", width=lambda _: 40), "is 80x60.*listed as 40x60"),
        (each("annotations", bbox=None), "it has no 'bbox'"),
        (each("annotations", category_id=lambda _: 9), "not among the categories"),
        (each("annotations", bbox=lambda box: [x / 100 for x in box]), "within 0..1"),
    ],
)
def test_faults_name_the_file_and_the_cause(tmp_path, change, message):
    path, contents = write_coco(tmp_path, BOXES)
    change(contents)
    with pytest.raises(UserError, match=f"labels.json.*{message}"):
        read(path, contents)


def test_mask_training_refuses_a_file_without_masks(tmp_path):
    path, contents = write_coco(tmp_path, BOXES)
    each("annotations", segmentation=None)(contents)
    with pytest.raises(UserError, match="no masks"):
        read(path, contents, masks=True)


def test_exif_rotation_applies_to_sizes_and_pixels_alike(tmp_path):
    path, contents = write_coco(tmp_path, BOXES[:1])
    exif = Image.Exif()
    exif[0x112] = 6
    Image.new("RGB", (60, 80)).save(tmp_path / "turned.jpg", exif=exif)
    contents["images"][0]["file_name"] = "turned.jpg"
    assert read_image(read(path, contents).records[0]["file_name"]).shape == (60, 80, 3)


def test_16_bit_pixels_keep_their_range(tmp_path):
    Image.fromarray(np.array([[0, 32896, 65535]], dtype=np.uint16)).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png")[0, :, 0].tolist() == [0, 128, 255]
