import json
import random

import pytest

from imfa.data import load_dataset
from imfa.data.subsets import instance_counts
from tests.helpers import write_coco


@pytest.fixture
def load(tmp_path):
    rng = random.Random(0)
    write_coco(
        tmp_path,
        [[(rng.choice("abc"), i, 1, 9, 9) for i in range(rng.randint(0, 9))] for _ in range(40)],
    )
    return lambda **options: load_dataset(str(tmp_path / "labels.json"), str(tmp_path), **options)


def ids(dataset):
    return {record["image_id"] for record in dataset.records}


@pytest.mark.parametrize("shots", [1, 2, 7, 30, 1000])
def test_shots_are_exact(load, shots):
    everything = instance_counts(load().records)
    assert instance_counts(load(shots=shots).records) == {
        n: min(shots, c) for n, c in everything.items()
    }


@pytest.mark.parametrize("option", [{"shots": 3}, {"fraction": 0.3}])
def test_draws_follow_the_seed(load, option):
    assert ids(load(**option)) == ids(load(**option)) != ids(load(**option, seed=1))


def test_fractions_nest(load):
    small, large = ids(load(fraction=0.1)), ids(load(fraction=0.5))
    assert (len(small), len(large)) == (4, 20)
    assert small < large


def test_occlusion_and_single_objects(tmp_path):
    box = ("a", 0, 0, 30, 10)
    path, contents = write_coco(
        tmp_path,
        [
            [box, ("b", 9, 0, 30, 10)],  # IoU 21 / 39
            [box, ("a", 10, 0, 30, 10)],  # IoU exactly 0.5
            [box],
            [],
            [box, box],  # one of them a crowd
        ],
    )
    contents["annotations"][-1]["iscrowd"] = 1
    path.write_text(json.dumps(contents))
    assert ids(load_dataset(str(path), str(tmp_path), min_overlap=0.5)) == {1}
    assert ids(load_dataset(str(path), str(tmp_path), single_object=True)) == {3}


def test_fsdet_files_merge(tmp_path):
    """One file for each class, each listing all categories, and an image once for each object."""
    _, contents = write_coco(
        tmp_path,
        [[("a", 1, 1, 9, 9), ("hot dog", 2, 2, 9, 9), ("a", 3, 3, 9, 9)], [("a", 4, 4, 9, 9)]],
    )
    for category in contents["categories"]:
        notes = [note for note in contents["annotations"] if note["category_id"] == category["id"]]
        images = [contents["images"][note["image_id"] - 1] for note in notes]
        file = tmp_path / f"full_box_3shot_{category['name']}_trainval.json"
        file.write_text(json.dumps(contents | {"images": images, "annotations": notes}))
    folders = [str(tmp_path / "elsewhere"), str(tmp_path)]
    dataset = load_dataset(str(tmp_path / "full_box_3shot_*_trainval.json"), folders)
    assert [len(record["annotations"]) for record in dataset.records] == [3, 1]
