import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

import imfa
from imfa.cli import main
from imfa.export.graphs import DetrGraph
from tests.helpers import untrained, write_coco

slow = pytest.mark.slow
SMALL = "data={'test_size':128,'max_size':300}"
SCREEN = [
    "dims.decoder.depth=2",
    "model.roi_heads._target_=imfa.modeling.ScreenedHeads",
    "+model.roi_heads.screen={'_target_':'imfa.modeling.Screen','width':64,'after':1,'threshold':0.1}",
]


def export(config, output, *arguments):
    main(["export", "--config-file", *map(str, [config, "--output", output, *arguments])])
    return onnxruntime.InferenceSession(output)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("imfa_tiny", ["dims.depth=2"]),
        ("imted_mask_tiny", ["dims.encoder.depth=1"]),
        pytest.param("imted_tiny", SCREEN, marks=slow),
        *(
            pytest.param(name, [], marks=slow)
            for name in (
                "anchor_detr_r50_imfa",
                "conditional_detr_r50_imfa",
                "baseline_faster_rcnn_vit_base",
            )
        ),
    ],
)
def test_files_are_standard_and_take_any_size(name, overrides, tmp_path):
    config = untrained(name, tmp_path / "run", SMALL, "model.classes=[a,b]", *overrides)
    write_coco(tmp_path, [[]])
    session = export(config, tmp_path / "m.onnx", "--input", tmp_path / "1.png")
    proto = onnx.load(tmp_path / "m.onnx")
    onnx.checker.check_model(proto)
    assert {node.domain for node in proto.graph.node} == {""} and not proto.functions
    assert str(imfa.__path__[0]).encode() not in (tmp_path / "m.onnx").read_bytes()
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["a", "b"]
    model = imfa.load_model(config, config.with_name("model_final.pth"))
    for size in [(224, 224), (30, 201), (333, 65)]:
        image = torch.randint(256, (*size, 3), dtype=torch.uint8)
        found = model([{"image": image.permute(2, 0, 1)}])[0]["instances"]
        scores = session.run(["scores"], {"image": image.numpy()})[0]
        np.testing.assert_allclose(scores[:20], found.scores[:20], atol=1e-4)


def test_a_file_that_disagrees_is_not_written(tmp_path, monkeypatch):
    config, forward = untrained("imfa_tiny", tmp_path / "run", "dims.depth=1"), DetrGraph.forward

    def shifted(self, image):
        boxes, *rest = forward(self, image)
        return boxes + 1, *rest

    monkeypatch.setattr(DetrGraph, "forward", shifted)
    write_coco(tmp_path, [[]])
    with pytest.raises(SystemExit, match="only 0 of 100 detections"):
        export(config, tmp_path / "m.onnx", "--size", 64, 64, "--input", tmp_path / "1.png")
    assert not list(tmp_path.glob("*.onnx*"))


def test_what_cannot_be_exported_is_refused_at_once(tmp_path):
    for name, message in [("dab_detr_swin_t_imfa", "give --size"), ("prtr_r50", "not pose")]:
        with pytest.raises(SystemExit, match=message):
            export(untrained(name, tmp_path / name), tmp_path / "m.onnx")
    with pytest.raises(SystemExit, match="names no weights"):
        export("dab_detr_r50_imfa", tmp_path / "m.onnx")


@slow
def test_the_real_detr_gives_the_predictors_detections(hub, real_data, tmp_path):
    source, photo = "hf://facebook/detr-resnet-50", real_data / "coco_mini/val2017/000000555705.jpg"
    session = export("detr_r50", tmp_path / "m.onnx", f"train.init_checkpoint={source}")
    picture, found = Image.open(photo), imfa.Predictor("detr_r50", source, threshold=0.5)(photo)
    resized = picture.resize((1333, 773), Image.Resampling.BILINEAR)
    boxes, scores, classes = session.run(None, {"image": np.asarray(resized)})
    assert classes[scores > 0.5].tolist() == found.pred_classes.tolist()
    scale = np.divide(picture.size * 2, resized.size * 2)
    np.testing.assert_allclose(boxes[scores > 0.5] * scale, found.pred_boxes.tensor, atol=1)
