import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import imfa
from imfa.cli import main
from tests.helpers import data_overrides, logged, train, write_coco

ROOT = Path(__file__).parents[2]
BOXES = [
    [("cat", 5, 5, 30, 30), ("dog", 40, 20, 30, 30)],
    [],
    [("dog", 9, 9, 40, 20)],
    [("cat", 1, 1, 9, 9)],
]


@pytest.fixture
def short(tmp_path):
    """Overrides for a few steps on two classes."""
    labels, _ = write_coco(tmp_path, BOXES)
    periods = ["train.max_iter=4", "train.log_period=1", "train.checkpointer.period=2"]
    return [*data_overrides(labels, tmp_path), *periods, "dataloader.train.total_batch_size=2"]


def weights(folder):
    return torch.load(folder / "model_final.pth", weights_only=True)["model"]


@pytest.mark.parametrize("name", ["imfa_tiny", "imted_tiny"])
def test_train_resume_evaluate_predict(name, short, tmp_path, capsys):
    run = tmp_path / "run"
    results = train(name, run, *short)
    assert {"AP", "AP50", "AP55", "AP-dog"} <= results["bbox"].keys()
    assert "iter 4/4  eta" in capsys.readouterr().out
    assert list(run.glob("events.out.tfevents.*"))
    assert logged(run, "bbox/AP") == [results["bbox"]["AP"]]
    unbroken, losses = weights(run), logged(run, "total_loss")
    detections = (run / "coco_instances_results.json").read_text()

    with pytest.raises(SystemExit, match="already holds checkpoints"):
        train(name, run, *short)
    (run / "model_final.pth").write_bytes(b"cut short")
    train(run / "config.yaml", run, "--resume")
    torch.testing.assert_close(weights(run), unbroken, atol=0, rtol=0)
    assert logged(run, "total_loss") == losses

    checkpoint = f"train.init_checkpoint={run}/model_final.pth"
    assert train(name, tmp_path / "eval", "--eval-only", checkpoint, *short) == results
    assert (tmp_path / "eval/coco_instances_results.json").read_text() == detections

    (tmp_path / "broken.jpg").write_bytes(b"")
    predict = [
        "predict",
        "--config-file",
        name,
        "--threshold",
        "0",
        "--output",
        str(tmp_path / "drawn"),
    ]
    with pytest.raises(SystemExit, match="1 of 5 pictures"):
        main(
            [
                *predict,
                *["--sampling"] * (name == "imfa_tiny"),
                "--input",
                str(tmp_path),
                checkpoint,
            ]
        )
    found = json.loads((tmp_path / "drawn/4.json").read_text())["detections"]
    assert found and {entry["class"] for entry in found} <= {"cat", "dog"}
    assert len(list((tmp_path / "drawn").glob("4.*jpg"))) == 1 + (name == "imfa_tiny")

    main(["class-ap", str(run), "--plot", str(tmp_path / "classes.png")])
    assert capsys.readouterr().out.split()[-3:] == ["dog", "2", f"{results['bbox']['AP-dog']:.1f}"]
    assert (tmp_path / "classes.png").stat().st_size


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--eval-only"], "no weights to evaluate"),
        (["train.max_itr=1"], "did you mean train.max_iter"),
        (["train.seed=-1"], "at least 0"),
        (["optimizer.lr=-1"], "negative"),
        (["data.train.fraction=10%"], "cannot build `data.train`"),
        (["model.backbone._target_=imfa.modeling.Pyramid"], "imfa.modeling.Pyramid"),
        (["train.max_iter=0"], "positive number"),
        (["train.device=cuda:99"], "GPUs"),
        (["data.val.annotations=gone.json"], "no annotation file gone.json"),
        (["train.init_checkpoint=gone.pth"], "gone.pth is not a file"),
        (["train.freeze=[backbon]"], "nearest is backbone"),
        (["model.roi_heads.num_classes=5"], "follows the data"),
        (["optimizer.lr=1e30"], "diverged"),
    ],
)
def test_mistakes_get_one_message(short, tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=message):
        train("imted_tiny", tmp_path / "run", *short, *arguments)
    assert not (tmp_path / "run/model_final.pth").exists()


def test_two_processes_train_quietly_and_evaluate_as_one(short, tmp_path):
    script = [sys.executable, ROOT / "projects/train_net.py", "--config-file", "imfa_tiny"]
    run = tmp_path / "run"
    options = ["--num-gpus", "2", "train.device=cpu", f"train.output_dir={run}", *short]
    done = subprocess.run([*script, *options], capture_output=True, text=True, check=True)
    assert done.stdout.count("iter 4/4") == 1
    assert "Traceback" not in done.stderr and "Warning" not in done.stderr
    shutil.copytree(run, tmp_path / "one")
    alone = train(run / "config.yaml", tmp_path / "one", "--eval-only", "--resume")
    assert alone["bbox"] == pytest.approx(json.loads((run / "results.json").read_text())["bbox"])


def test_info_and_analyze(capsys):
    main(["info"])
    assert "fused kernels" in capsys.readouterr().out
    main(["analyze", "--config-file", "dab_detr_r50_imfa", "--size", "64", "64"])
    assert "53,421,709" in capsys.readouterr().out


def test_a_fine_tuned_run_is_evaluated_on_its_own_weights_and_kept(short, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    train("imfa_tiny", first, *short)
    start = f"train.init_checkpoint={first}/model_final.pth"
    train("imfa_tiny", second, *short, start)
    detections = (second / "coco_instances_results.json").read_text()
    train(second / "config.yaml", tmp_path / "again", "--eval-only")
    assert (tmp_path / "again/coco_instances_results.json").read_text() == detections

    for folder, arguments, message in [
        (second, ["--eval-only", start], "results of other weights"),
        (first, ["--overwrite", start], "would delete train.init_checkpoint"),
        (first, ["--resume", "dims.heads=4", "train.max_iter=6"], "other dims.heads"),
    ]:
        with pytest.raises(SystemExit, match=message):
            train("imfa_tiny", folder, *short, *arguments)

    predictor = imfa.Predictor(second / "config.yaml", second / "model_final.pth")
    predictor.batch_size = 2
    files = [tmp_path / f"{number}.png" for number in (1, 2, 3)]
    for found, file in zip(predictor(files), files, strict=True):
        torch.testing.assert_close(found.scores, predictor(file).scores)
        assert not found.scores.requires_grad
