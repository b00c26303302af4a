import json
import weakref

import av
import matplotlib
import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from PIL import Image
from pycocotools import mask as rle

import imfa
from imfa.cli import main
from imfa.drawing import draw_detections
from tests.helpers import data_overrides, train, untrained, write_coco


def predict(config, output, *arguments):
    main(["predict", "--config-file", *map(str, [config, "--output", output, *arguments])])


def write_video(path, rotation=0, count=12, **options):
    """Its frames get brighter, and are 65x49 so that no side is even."""
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream("mpeg4", 10, width=65, height=49)
        stream.set_display_rotation(rotation)
        for number in range(count):
            pixels = np.random.default_rng(0).integers(9, size=(49, 65, 3)) + 20 * number
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels.astype(np.uint8))))
        container.mux(stream.encode())


def test_videos_keep_their_frames_times_and_orientation(tmp_path, capsys):
    config, inputs = untrained("imfa_tiny", tmp_path / "run"), tmp_path / "in"
    inputs.mkdir()
    write_video(inputs / "phone.mp4", rotation=90)
    write_video(inputs / "cut.mp4", movflags="faststart")
    (inputs / "cut.mp4").write_bytes((inputs / "cut.mp4").read_bytes()[:-300])
    (inputs / "empty.avi").touch()
    with pytest.raises(SystemExit, match="2 of 3 files"):
        predict(config, tmp_path / "out", "--input", inputs)
    errors = capsys.readouterr().err
    assert "cut.mp4" in errors and "empty.avi" in errors
    assert 0 < len(json.loads((tmp_path / "out/cut.json").read_text())["frames"]) <= 12

    rows = json.loads((tmp_path / "out/phone.json").read_text())["frames"]
    with av.open(tmp_path / "out/phone.mp4") as container:
        frames = list(container.decode(video=0))
    for times in ([row["time"] for row in rows], [frame.time for frame in frames]):
        assert times == pytest.approx(np.arange(12) / 10)
    assert frames[0].height > frames[0].width
    brightness = [frame.to_ndarray(format="rgb24").mean() for frame in frames]
    assert brightness == pytest.approx(4 + 20 * np.arange(12), abs=5)


def test_a_stream_holds_no_more_than_a_batch(tmp_path):
    config = untrained("imted_tiny", tmp_path / "run")
    predictor, alive = imfa.Predictor(config, config.with_name("model_final.pth")), []

    def pictures():
        for _ in range(12):
            alive.append(weakref.ref(pixels := np.zeros((40, 50, 3), np.uint8)))
            yield pixels

    assert max(sum(x() is not None for x in alive) for _ in predictor.stream(pictures())) <= 2


def test_masks_are_written_at_the_pictures_size(tmp_path):
    write_coco(tmp_path, [[]])
    config = untrained("imted_mask_tiny", tmp_path / "run")
    predict(config, tmp_path / "out", "--threshold", 0.2, "--input", tmp_path / "1.png")
    entries = json.loads((tmp_path / "out/1.json").read_text())["detections"]
    found = imfa.Predictor(config, config.with_name("model_final.pth"))(tmp_path / "1.png")
    masks = rle.decode([entry["segmentation"] for entry in entries]).transpose(2, 0, 1)
    assert masks.any() and np.array_equal(masks, found.pred_masks[found.scores >= 0.2])


def test_poses_are_those_that_evaluation_gives_for_the_detectors_boxes(tmp_path):
    labels, contents = write_coco(tmp_path, [[("person", 5, 5, 30, 40)]])
    contents["categories"][0]["keypoints"] = imfa.modeling.COCO_JOINTS
    labels.write_text(json.dumps(contents))
    detector = untrained("imted_tiny", tmp_path / "boxes", "model.classes=[dog,person]")
    pose = untrained("prtr_r50_imfa", tmp_path / "pose", "data.crop_size=[128,96]")
    options = ["--threshold", 0.3, "--input", tmp_path / "1.png", "--detector"]
    predict(pose, tmp_path / "out", *options, detector)
    people = json.loads((tmp_path / "out/1.json").read_text())["detections"]
    assert {person["class"] for person in people} == {"person"}

    boxes = tmp_path / "boxes.json"
    boxes.write_text(json.dumps([people[0] | {"image_id": 1, "category_id": 1}]))
    data = [*data_overrides(labels, tmp_path), f"data.boxes={boxes}"]
    train(pose, tmp_path / "eval", "--eval-only", *data)
    (expected,) = json.loads((tmp_path / "eval/coco_keypoints_results.json").read_text())
    joints = np.ravel(list(people[0]["keypoints"].values())).tolist()
    assert joints == pytest.approx(expected["keypoints"], abs=1e-3)

    predict(pose, tmp_path / "out", *options, "none")
    (whole,) = json.loads((tmp_path / "out/1.json").read_text())["detections"]
    assert whole["bbox"] == [0, 0, 80, 60]


def test_labels_are_plain_text_in_the_chosen_font(tmp_path):
    found = Instances((50, 50), pred_boxes=Boxes(torch.tensor([[5, 20, 40, 40]])))
    found.scores, found.pred_classes = torch.ones(1), torch.zeros(1, dtype=torch.int64)
    serif = f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSerif.ttf"
    cases = [("$_$", None), ("$_$", serif), ("кот", None), ("пёс", None), ("a\nb", None)]
    blank = np.zeros((50, 50, 3), np.uint8)
    drawn = {draw_detections(blank, found, [name], font=font).tobytes() for name, font in cases}
    assert len(drawn) == len(cases)
    with pytest.raises(SystemExit, match="cannot load the font"):
        predict("imfa_tiny", tmp_path / "out", "--input", "a.jpg", "--font", "gone.ttf")


def test_the_real_detr_draws_named_boxes_in_one_command(hub, real_data, tmp_path):
    photo = real_data / "coco_mini/val2017/000000555705.jpg"
    predict(
        "detr_r50", tmp_path, "--input", photo, "train.init_checkpoint=hf://facebook/detr-resnet-50"
    )
    entries = json.loads((tmp_path / f"{photo.stem}.json").read_text())["detections"]
    labels = json.loads((real_data / "coco_mini/annotations/instances_val2017.json").read_text())
    cats = [note["bbox"] for note in labels["annotations"] if note["image_id"] == 555705]
    entries = [entry for entry in entries if entry["class"] == "cat"]
    assert len(entries) == len(cats)
    assert rle.iou([entry["bbox"] for entry in entries], cats, [0] * len(cats)).max(0).min() > 0.8
    assert Image.open(tmp_path / photo.name).size == Image.open(photo).size


def test_only_its_own_results_are_replaced(tmp_path):
    config, photos = untrained("imfa_tiny", tmp_path / "run"), tmp_path / "photos"
    photos.mkdir()
    for path in (photos / "a.jpg", tmp_path / "a.png"):
        Image.new("RGB", (40, 30)).save(path)
    for _ in range(2):
        predict(config, tmp_path / "out", "--input", tmp_path / "a.png")
    with pytest.raises(SystemExit, match="a.jpg is not imfa's"):
        predict(config, photos, "--input", tmp_path / "a.png")


def test_an_opened_picture_reads_as_its_file(tmp_path):
    config, exif = untrained("imfa_tiny", tmp_path / "run"), Image.Exif()
    exif[0x112] = 6
    ramp = np.arange(0, 60000, 50, dtype=np.uint16).reshape(30, 40)
    Image.fromarray(ramp).save(tmp_path / "a.png", exif=exif)
    predictor = imfa.Predictor(config, config.with_name("model_final.pth"))
    for picture in (tmp_path / "a.png", Image.open(tmp_path / "a.png")):
        assert np.array_equal(predictor.read(picture)[..., 0], np.rot90(ramp / 257, -1).round())
