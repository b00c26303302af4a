import json
import logging
import os

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as rle

from imfa.data import DetectionMapper, load_dataset
from imfa.data.coco import mask_of
from imfa.data.images import read_header, read_image
from imfa.errors import UserError
from imfa.evaluation import DetectionEvaluator
from tests.helpers import write_coco

BOXES = [[("cat", 1, 2, 30, 20), ("犬", 40, 10, 10, 40)], [], [("cat", 5, 5, 9, 9)]]


def read(path, contents, encoding="utf-8", **options):
    path.write_text(json.dumps(contents, ensure_ascii=False), encoding=encoding)
    return load_dataset(str(path), str(path.parent), **options)


def summary(dataset):
    notes = [
        [(n["category"], *np.round(n["bbox"], 9)) for n in r["annotations"]]
        for r in dataset.records
    ]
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
        each("images", file_name=lambda name: f"/data/upload/1/{name}", width=lambda _: -1),
        each("images", file_name=lambda name: f"C:\\Users\\Zoë\\{name}".replace(".", "%2E")),
        each("annotations", bbox=lambda _: [], segmentation=lambda polygons: polygons[0]),
        lambda contents: contents["categories"].reverse(),
        extra(bbox=[5, 5, 0, 0]),
        extra(bbox=[5, 5, -3, 4]),
        extra(bbox=[float("nan"), 5, 3, 4]),
        extra(bbox=[500, 5, 3, 4]),
        extra(image_id=99),
        extra(category_id=None),
        extra(bbox=[None] * 4),
        extra(bbox=[], segmentation=[[1, 1, 5, 5]]),
        lambda c: c["annotations"][0].update(bbox=[6, -3, 20, 30], attributes={"rotation": 90}),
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
        (
            each("annotations", bbox=None, segmentation=None),
            "only annotations whose box is missing",
        ),
        (each("images", file_name=lambda name: f"val/{name}"), "3 of 3 images are unusable"),
        (
            lambda c: c.update(annotations=[c["annotations"][0] | {"bbox": [50, 9, 70, 30]}] * 10),
            "look like corners",
        ),
        (each("images", file_name=lambda name: f"/{name}/1.png"), "would be the same file"),
        (lambda c: c["annotations"].extend(c["annotations"][:1] * 9999), "limit of 10,000 objects"),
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


@pytest.mark.parametrize("kind", ["jpg", "png", "tif", "webp"])
def test_exif_rotation_applies_to_sizes_and_pixels_alike(tmp_path, kind):
    path, contents = write_coco(tmp_path, BOXES[:1])
    exif = Image.Exif()
    exif[0x112] = 6
    Image.new("RGB", (60, 80)).save(tmp_path / f"turned.{kind}", exif=exif)
    contents["images"][0]["file_name"] = f"turned.{kind}"
    assert read_image(read(path, contents).records[0]["file_name"]).shape == (60, 80, 3)


def test_16_bit_pixels_keep_their_range(tmp_path):
    Image.fromarray(np.array([[0, 32896, 65535]], dtype=np.uint16)).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png")[0, :, 0].tolist() == [0, 128, 255]


def test_exif_rotation_can_be_ignored(tmp_path, caplog):
    path, contents = write_coco(tmp_path, BOXES[:1])
    exif = Image.Exif()
    exif[0x112] = 6
    Image.new("RGB", (80, 60)).save(tmp_path / "1.png", exif=exif)
    with pytest.raises(UserError, match="data.exif=False"):
        read(path, contents)
    (record,) = read(path, contents, exif=False).records
    assert DetectionMapper([])(record)["image"].shape == (3, 60, 80)
    assert "ignored in 1 images" in caplog.text


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "CMYK"])
def test_colour_modes_and_names_in_any_script(tmp_path, mode):
    Image.new("RGB", (4, 3), (153, 153, 153)).convert(mode).save(tmp_path / "猫 é.tif")
    assert read_image(tmp_path / "猫 é.tif").tolist() == [[[153] * 3] * 4] * 3


def test_float_pixels_are_refused_with_the_header(tmp_path):
    Image.new("F", (4, 3), 0.5).save(tmp_path / "a.tif")
    with pytest.raises(UserError, match="a.tif has 32-bit pixels"):
        read_header(tmp_path / "a.tif")


def test_roboflows_parent_category_gives_way_to_its_namesake(tmp_path, caplog):
    path, contents = write_coco(tmp_path, BOXES)
    contents["categories"] += [{"id": 0, "name": "cat"}, {"id": 9, "name": "pets"}]
    assert read(path, contents).categories == {"cat": 1, "犬": 2, "pets": 9}
    assert "one class: cat" in caplog.text and "no objects: pets" in caplog.text


def test_what_is_left_out_is_counted_with_its_ids(tmp_path, caplog):
    path, contents = write_coco(tmp_path, BOXES)
    for change in (extra(id="a", bbox=[5, 5, 0, 0]), extra(id="b", image_id=9), extra(ignore=1)):
        change(contents)
    notes = read(path, contents).records[0]["annotations"]
    assert [note["iscrowd"] for note in notes] == [0, 0, 1]
    empty, unlisted = (r.message for r in caplog.records if r.levelno == logging.WARNING)
    assert empty.endswith("not finite: a") and unlisted.endswith(
        "1 annotations of unlisted images: b"
    )


@pytest.mark.parametrize("side", [16_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    (tmp_path / "a.pgm").write_bytes(f"P5 {side} {side} 255 ".encode())
    with pytest.raises(UserError, match="a.pgm.*limit of 250,000,000 pixels"):
        read_image(tmp_path / "a.pgm")


def test_too_large_a_file_is_refused_unread(tmp_path):
    (tmp_path / "a.json").touch()
    os.truncate(tmp_path / "a.json", 9 << 30)
    with pytest.raises(UserError, match="a.json is over the limit of 8 GiB"):
        load_dataset(str(tmp_path / "a.json"))


def test_uncompressed_rle_and_short_polygons(tmp_path):
    path, contents = write_coco(tmp_path, BOXES[:1])
    first, second = contents["annotations"]
    first["segmentation"] = {"size": [60, 80], "counts": [65, 10, 60 * 80 - 75]}
    second["segmentation"].append([1, 1, 5, 5])
    (record,) = read(path, contents, masks=True).records
    assert [rle.area(mask_of(note, record)) for note in record["annotations"]] == [10, 400]


@pytest.mark.parametrize("annotation_id", [0, "x", None])
def test_perfect_detections_score_100_under_the_files_own_ids(tmp_path, annotation_id):
    path, contents = write_coco(tmp_path, BOXES)
    each("images", id="photo {}".format)(contents)
    each("categories", id="kind {}".format)(contents)
    changes = {"image_id": "photo {}".format, "category_id": "kind {}".format}
    each("annotations", id=lambda _: annotation_id, **changes)(contents)
    dataset, names, detections = read(path, contents), ["犬", "cat"], []
    evaluator = DetectionEvaluator(dataset, names)
    for record in dataset.records:
        found = DetectionMapper([], names)(record)["instances"]
        found.pred_boxes, found.pred_classes = found.gt_boxes, found.gt_classes
        found.scores = torch.ones(len(found))
        detections += evaluator.encode(record, found)
    assert evaluator.evaluate(detections)[1]["bbox"]["AP"] == pytest.approx(100)
    assert (detections[1]["image_id"], detections[1]["category_id"]) == ("photo 1", "kind 2")
