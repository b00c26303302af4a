import json

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from imfa.data import PersonMapper, load_dataset
from imfa.errors import UserError
from imfa.evaluation import DetectionEvaluator, LocalisationEvaluator, PoseEvaluator
from tests.helpers import write_coco


def score(kind, folder, truths, found, names, **options):
    dataset = load_dataset(str(write_coco(folder, truths)[0]), str(folder))
    evaluator, detections = kind(dataset, names, **options), []
    for image_id, boxes in enumerate(found, 1):
        corners = torch.tensor([[x, y, x + w, y + h] for _, x, y, w, h in boxes])
        classes = torch.tensor([names.index(box[0]) for box in boxes])
        instances = Instances(
            (60, 80),
            pred_boxes=Boxes(corners),
            pred_classes=classes,
            scores=torch.ones(len(boxes)) / image_id,
        )
        detections += evaluator.encode({"image_id": image_id}, instances)
    return evaluator.evaluate(detections)[1]


def test_classes_match_by_name_and_groups_average_them(tmp_path):
    truths = [[("a", 1, 1, 20, 20), ("b", 30, 1, 20, 20), ("c", 1, 30, 20, 20)]]
    found = [[*truths[0][:2], ("other", 1, 30, 20, 20)]]
    metrics = score(
        DetectionEvaluator, tmp_path, truths, found, ["other", "c", "b", "a"], novel=["b", "c"]
    )
    expected = {"AP": 200 / 3, "AP-a": 100, "AP-c": 0, "AP-base": 100, "AP-novel": 50, "APl": None}
    assert {name: metrics["bbox"][name] for name in expected} == pytest.approx(expected)


def test_no_detections_score_zero_and_no_shared_class_is_an_error(tmp_path):
    truths = [[("a", 1, 1, 20, 20)]]
    assert score(DetectionEvaluator, tmp_path, truths, [], ["a"])["bbox"]["AP"] == 0
    with pytest.raises(UserError, match="share no name"):
        score(DetectionEvaluator, tmp_path, truths, [], ["b"])


def test_crowded_images_count_in_full_with_a_higher_cap(tmp_path):
    truths = [[("a", 4 * (i % 20), 4 * (i // 20), 3, 3) for i in range(200)]]
    assert score(DetectionEvaluator, tmp_path, truths, truths, ["a"], max_detections=200)["bbox"][
        "AP"
    ] == pytest.approx(100)


def test_localisation(tmp_path):
    truths = [[("a", 0, 0, 30, 10)]] * 3 + [[("b", 0, 0, 30, 10)]]
    found = [
        [("a", 10, 0, 30, 10)],
        [("a", 11, 0, 30, 10)],
        [("c", 0, 0, 30, 10)],
        [("a", 0, 0, 30, 10)],
    ]
    metrics = score(LocalisationEvaluator, tmp_path, truths, found, ["a", "b", "c"])["localisation"]
    # Class a finds one of three with its best guess, which covers 34 of the 101 recall points.
    assert metrics == pytest.approx({"CorLoc": 75, "accuracy": 50, "mAP": 100 * 34 / 101 / 2})


def stock(path, detections, task):
    truth = COCO(path)
    evaluation = COCOeval(truth, truth.loadRes(json.loads(json.dumps(detections))), task)
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return (100 * evaluation.stats).tolist()


def test_box_ap_is_pycocotools_on_real_labels(real_data):
    path = real_data / "coco_mini/annotations/instances_val2017.json"
    dataset, rng = (
        load_dataset(str(path), str(real_data / "coco_mini/val2017")),
        np.random.default_rng(0),
    )
    detections = [
        {key: note[key] for key in ("image_id", "category_id")}
        | {"bbox": (note["bbox"] * rng.uniform(0.95, 1.05, 4)).tolist(), "score": rng.random()}
        for note in json.loads(path.read_text())["annotations"] * 2
    ]
    metrics = DetectionEvaluator(dataset, dataset.classes).evaluate(detections)[1]["bbox"]
    ours = [metrics[name] for name in ("AP", "AP50", "AP75", "APs", "APm", "APl")]
    assert ours == pytest.approx(stock(path, detections, "bbox")[:6])


def test_poses_map_back_and_duplicates_are_suppressed(real_data, tmp_path):
    path = real_data / "coco_mini/annotations/person_keypoints_val2017.json"
    dataset = load_dataset(str(path), str(real_data / "coco_mini/val2017"), keypoints=True)
    mapper, evaluator = (
        PersonMapper([384, 288], dataset.joints),
        PoseEvaluator(dataset, dataset.joints),
    )
    people, detections = mapper.samples(dataset), []
    for person in people:
        sample = mapper(person)
        joints = sample["instances"].gt_keypoints.tensor + 6 * torch.randn(1, 17, 3)
        for scores in (0.9, 0.5):
            joints[..., 2], joints[:, 0, 2] = scores, 0.1
            detections += evaluator.encode(sample, Instances((384, 288), pred_keypoints=joints))
    kept, metrics = evaluator.evaluate(detections)
    assert [person["score"] for person in kept] == pytest.approx([0.9] * 112)
    assert 60 < metrics["keypoints"]["AP"] < 100
    assert metrics["keypoints"]["AP"] == pytest.approx(stock(path, kept, "keypoints")[0])

    found = [
        {"image_id": p["image_id"], "category_id": c, "bbox": p["bbox"], "score": 0.5}
        for p in people
        for c in (1, 2)
    ]
    (tmp_path / "boxes.json").write_text(json.dumps(found))
    detected = PersonMapper([384, 288], boxes=str(tmp_path / "boxes.json")).samples(dataset)
    assert [(p["bbox"], p["score"]) for p in detected] == [(p["bbox"], 0.5) for p in people]


def test_merged_files_may_reuse_ids(tmp_path):
    files = []
    for name, box in {"a": [1, 1, 20, 20], "b": [30, 30, 20, 20]}.items():
        (tmp_path / name).mkdir()
        path, contents = write_coco(tmp_path / name, [[(name, *box)]])
        contents["images"][0]["file_name"] = f"{name}/1.png"
        path.write_text(json.dumps(contents))
        files.append(str(path))
    dataset = load_dataset(files, str(tmp_path))
    perfect = [
        {
            "image_id": r["image_id"],
            "category_id": dataset.categories[n["category"]],
            "bbox": n["bbox"],
            "score": 1,
        }
        for r in dataset.records
        for n in r["annotations"]
    ]
    assert DetectionEvaluator(dataset, ["a", "b"]).evaluate(perfect)[1]["bbox"][
        "AP"
    ] == pytest.approx(100)
