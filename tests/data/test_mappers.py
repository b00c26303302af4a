import itertools
import json

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from pycocotools import mask as rle

from imfa.config import build, load_config
from imfa.data import DetrResize, MmdetResize, PersonMapper, TrainLoader, load_dataset
from imfa.data.coco import Dataset
from tests.helpers import write_coco


@pytest.mark.parametrize(
    ("kind", "shape", "expected"),
    [
        (DetrResize, (480, 640), (800, 1066)),
        (DetrResize, (304, 640), (633, 1332)),
        (DetrResize, (1, 4000), (1, 1333)),
        (MmdetResize, (480, 640), (800, 1067)),
        (MmdetResize, (4000, 1), (1333, 1)),
    ],
)
def test_sizes(kind, shape, expected):
    image = np.zeros((*shape, 3), np.uint8)
    assert kind([800], 1333).get_transform(image).apply_image(image).shape[:2] == expected


@pytest.mark.parametrize("name", ["dab_detr_r50", "imted_mask_rcnn_vit_base"])
def test_pixels_boxes_and_masks_move_together(tmp_path, name):
    path, contents = write_coco(
        tmp_path, [[("cat", 50, 100, 200, 150), ("dog", 400, 200, 150, 250)]], (480, 640)
    )
    pixels = np.zeros((480, 640, 3), np.uint8)
    pixels[100:250, 50:250, 0] = pixels[200:450, 400:550, 1] = 255
    Image.fromarray(pixels).save(tmp_path / "1.png")
    encoded = rle.encode(np.asfortranarray(pixels[..., 1] // 255))  # beside a polygon
    contents["annotations"][1]["segmentation"] = encoded | {"counts": encoded["counts"].decode()}
    path.write_text(json.dumps(contents))
    (record,) = load_dataset(str(path), str(tmp_path), masks=True).records
    mapper = build(load_config(name, ["model.classes=[cat,dog]"]).dataloader.train.mapper)
    for seed in range(12):
        np.random.seed(seed)
        sample = mapper(record)
        targets = sample["instances"]
        torch.testing.assert_close(
            targets.gt_masks.get_bounding_boxes().tensor, targets.gt_boxes.tensor, atol=4, rtol=0
        )
        for mask, channel in zip(targets.gt_masks.tensor, targets.gt_classes, strict=True):
            assert (mask != (sample["image"][channel] > 127)).float().mean() < 0.005


def test_joints_stay_on_their_pixels_and_swap_in_a_mirror(tmp_path):
    joints = {"left_eye": (130, 80), "right_eye": (90, 85), "nose": (110, 120)}
    picture = Image.new("RGB", (300, 200))
    for colour, xy in zip(("red", "lime", "blue"), joints.values(), strict=True):
        ImageDraw.Draw(picture).circle(xy, 4, colour)
    picture.save(tmp_path / "a.png")
    note = {"bbox": [60, 40, 100, 120], "iscrowd": 0, "num_keypoints": 3}
    note["keypoints"] = [value for xy in joints.values() for value in (*xy, 2)]
    record = {
        "file_name": tmp_path / "a.png",
        "exif": True,
        "image_id": 1,
        "height": 200,
        "width": 300,
    }
    dataset = Dataset("", [record | {"annotations": [note]}], {"person": 1}, list(joints))
    mapper = PersonMapper([384, 288], list(joints), scale=0.3, rotation=40, flip=0.5)
    (person,), mirrors = mapper.samples(dataset), set()
    for seed in range(10):
        np.random.seed(seed)
        sample = mapper(person)
        mirrors.add(mirrored := np.linalg.det(sample["to_image"][:, :2]) < 0)
        for joint, channel in zip(
            sample["instances"].gt_keypoints.tensor[0],
            (1, 0, 2) if mirrored else (0, 1, 2),
            strict=True,
        ):
            spot = sample["image"][channel].double()
            centre = [
                (spot.sum(d) @ torch.arange(spot.shape[1 - d]).double()) / spot.sum()
                for d in (0, 1)
            ]
            assert joint[:2].tolist() == pytest.approx(list(map(float, centre)), abs=0.1)
    assert mirrors == {False, True}
    to_image = PersonMapper([384, 288])(person)["to_image"]
    np.testing.assert_allclose(to_image @ [144, 192, 1], [109.5, 99.5])
    assert to_image[0, 0] == pytest.approx(1.25 * 99 / 288)


class Draws:
    def samples(self, dataset):
        return dataset

    def __call__(self, sample):
        return sample["id"], np.random.rand()


def test_batches_depend_only_on_the_seed_and_the_iteration():
    samples = [{"id": i, "width": i % 2 * 2, "height": 1} for i in range(11)]

    def batches(start, workers, seed=0):
        loader = TrainLoader(samples, Draws(), 3, workers, group_by_aspect=True)
        return list(itertools.islice(loader.batches(seed, start), 10 - start))

    whole = batches(0, 0)
    assert batches(5, 2) == whole[5:]
    assert batches(0, 0, seed=1) != whole
    assert {number for batch in whole[:4] for number, _ in batch} == set(range(11))
    assert sum(len({number % 2 for number, _ in batch}) > 1 for batch in whole[:4]) <= 1
