import json
import os
import subprocess

import pytest
import torch

import imfa
from imfa.cli import main
from tests.helpers import TRAIN_NET, data_overrides, logged, train, untrained, weights, write_coco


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
    with pytest.raises(SystemExit, match="1 of 5 files"):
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
        (["optimizer.lr=1e30"], r"diverged at iteration 1, on images \[\d"),
        (["data.val.images=elsewhere"], "4 of 4 images are unusable.*elsewhere"),
        (["train.ema=1.5"], "train.ema must be"),
        (["train.accumulate=0"], "train.accumulate must be"),
        (["--machine-rank", "1"], "--machine-rank must be"),
    ],
)
def test_mistakes_get_one_message(short, tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=message):
        train("imted_tiny", tmp_path / "run", *short, *arguments)
    assert not (tmp_path / "run/model_final.pth").exists()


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
        (first, ["--resume", "train.max_iter=3"], "4 iterations are done"),
    ]:
        with pytest.raises(SystemExit, match=message):
            train("imfa_tiny", folder, *short, *arguments)

    predictor = imfa.Predictor(second / "config.yaml", second / "model_final.pth")
    predictor.batch_size = 2
    files = [tmp_path / f"{number}.png" for number in (1, 2, 3)]
    for found, file in zip(predictor(files), files, strict=True):
        torch.testing.assert_close(found.scores, predictor(file).scores)
        assert not found.scores.requires_grad


def test_a_saved_config_means_the_run_that_it_lies_in(short, tmp_path, capsys):
    start = untrained("imfa_tiny", tmp_path / "start").with_name("model_final.pth")
    train("imfa_tiny", tmp_path / "first", *short, f"train.init_checkpoint={start}")
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    stale = (moved / "model_final.pth").read_bytes()
    main(
        ["train", "--config-file", str(moved), "--resume", "train.max_iter=8", "data.test_size=64"]
    )
    assert logged(moved, "iteration") == list(range(8)) and not (tmp_path / "first").exists()
    assert "differ from the run so far" in capsys.readouterr().out
    assert (moved / "model_best_up_to_4.pth").exists()

    (moved / "model_final.pth").write_bytes(stale)  # as if the longer run had been stopped
    predict = ["predict", "--input", str(tmp_path / "1.png"), "--output", str(tmp_path / "out")]
    main([*predict, "--config-file", str(moved / "config.yaml")])
    assert "model_0000005.pth" in capsys.readouterr().out
    parted = (moved / "config.yaml").rename(tmp_path / "parted.yaml")
    with pytest.raises(SystemExit, match="which its run started from"):
        main([*predict, "--config-file", str(parted)])


def test_other_peoples_files_are_not_replaced(short, tmp_path):
    (tmp_path / "config.yaml").write_text("mine: true")
    with pytest.raises(SystemExit, match="config.yaml is not imfa's"):
        train("imfa_tiny", tmp_path, *short)


def test_a_plain_machine_gets_clean_output(tmp_path):
    """No GPU, no network, and a locale of ASCII."""
    labels, _ = write_coco(tmp_path, [[("犬", 5, 5, 30, 30)]])
    labels.write_bytes(json.dumps(json.loads(labels.read_text()), ensure_ascii=False).encode())
    command = [*TRAIN_NET, "--config-file", "imfa_tiny", *data_overrides(labels, tmp_path)]
    command += ["train.max_iter=1", "train.amp.enabled=True", f"train.output_dir={tmp_path}/run"]
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "HF_HUB_OFFLINE": "1"}
    options = {"env": os.environ | plain | {"CUDA_VISIBLE_DEVICES": ""}, "capture_output": True}
    done = subprocess.run([*command, "train.init_checkpoint=hf://nobody/nothing"], **options)
    assert (
        done.stderr.count(b"\n") == 1 and b"huggingface.co/nobody/nothing elsewhere" in done.stderr
    )
    done = subprocess.run(command, **options)
    assert not done.stderr and b"Running on cpu" in done.stdout and b"1 objects" in done.stdout
    assert "AP-犬" in json.loads((tmp_path / "run/results.json").read_text())["bbox"]
