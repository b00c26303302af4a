"""Accumulation, averaging, the best weights, damaged images and older runs."""

import shutil
from pathlib import Path

import pytest
import torch

import imfa
from imfa.checkpoints import read_checkpoint
from imfa.engine.folder import RunFolder
from imfa.errors import UserError
from imfa.evaluation import DetectionEvaluator
from tests.helpers import data_overrides, logged, train, weights, write_coco


def test_the_average_is_what_gets_saved_and_it_resumes(short, tmp_path):
    options = [*short, "train.checkpointer.period=1"]
    plain, averaged = tmp_path / "plain", tmp_path / "averaged"
    train("imfa_tiny", plain, *options)
    train("imfa_tiny", averaged, *options, "train.ema=0.2")
    key = "transformer.decoder.queries"
    before, now = weights(averaged, "model_0000002.pth")[key], weights(plain)[key]
    expected = weights(averaged)
    assert not torch.equal(expected[key], now)
    torch.testing.assert_close(expected[key], 0.2 * before + 0.8 * now, atol=1e-6, rtol=0)

    for name in ("model_final.pth", "model_0000002.pth"):
        (averaged / name).unlink()
    train(averaged / "config.yaml", averaged, "--resume")
    torch.testing.assert_close(weights(averaged), expected, atol=0, rtol=0)


def test_the_best_weights_outlast_worse_ones_and_a_resume(short, tmp_path, monkeypatch):
    scores = iter([10, 30, 20, 25, 25, 5, 29])

    def evaluate(self, detections):
        return detections, {"bbox": {"AP": next(scores)}}

    monkeypatch.setattr(DetectionEvaluator, "evaluate", evaluate)
    run = tmp_path / "run"
    train("imfa_tiny", run, *short, "train.eval_period=1")
    train(run / "config.yaml", run, "--resume", "train.max_iter=6", "optimizer.lr=1e-5")
    assert next(scores, None) is None
    assert logged(run, "iteration") == list(range(6)) and logged(run, "lr")[4] == pytest.approx(
        5e-5
    )
    best, second = weights(run, "model_best.pth"), weights(run, "model_0000001.pth")
    torch.testing.assert_close(best, second, atol=0, rtol=0)


def test_training_skips_a_few_damaged_images_and_evaluation_none(tmp_path, capsys):
    labels, _ = write_coco(tmp_path, [[("cat", 5, 5, 30, 30)]] * 4)
    intact, _ = write_coco(tmp_path, [[("cat", 5, 5, 30, 30)]], name="intact.json")
    for name in ("3.png", "4.png"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:2000])
    options = [*data_overrides(labels, tmp_path, intact), "train.max_iter=2"]
    train("imfa_tiny", tmp_path / "run", *options)
    assert capsys.readouterr().out.count("Skipping an image") == 2
    with pytest.raises(SystemExit, match="[34].png.*check-data"):
        train("imfa_tiny", tmp_path / "strict", *options, "dataloader.train.max_unreadable=1")
    with pytest.raises(SystemExit, match="2 of 4 images are unusable.*3.png"):
        train("imfa_tiny", tmp_path / "early", *options, f"data.val.annotations={labels}")
    assert not (tmp_path / "early/metrics.json").exists()


def test_crowded_images_get_a_warning_and_only_crowds_a_refusal(tmp_path, capsys):
    labels, _ = write_coco(tmp_path, [[("cat", n / 2, 5, 9, 9) for n in range(101)]])
    options = [*data_overrides(labels, tmp_path), "train.max_iter=1"]
    train("imfa_tiny", tmp_path / "run", *options)
    output = capsys.readouterr().out
    assert "only 40 queries" in output and "raise data.max_detections" in output
    labels.write_text(labels.read_text().replace('"iscrowd": 0', '"iscrowd": 1'))
    with pytest.raises(SystemExit, match="no objects to train on"):
        train("imfa_tiny", tmp_path / "crowds", *options)


@pytest.mark.parametrize("family", ["imfa", "imted"])
def test_runs_of_the_first_release_predict_and_resume(family, short, tmp_path):
    """stored/ holds runs that version 0.1.0 wrote, with their scores for a grey picture."""
    run = shutil.copytree(Path(__file__).parent / "stored" / family, tmp_path / "run")
    model = imfa.load_model(run / "config.yaml", run / "model_final.pth")
    found = model([{"image": torch.full((3, 64, 96), 99, dtype=torch.uint8)}])[0]["instances"]
    expected = [float(word) for word in (run / "scores.txt").read_text().split()]
    assert found.scores[:5].tolist() == pytest.approx(expected, abs=1e-5)
    train(run / "config.yaml", run, "--resume", *short, "train.ema=0.9")
    assert logged(run, "iteration") == [2, 3]


def test_weights_that_are_not_finite_are_not_saved(tmp_path):
    model = imfa.load_model("imfa_tiny")
    model.class_head.weight.data[0] = torch.nan
    with pytest.raises(UserError, match="after iteration 7 are not finite"):
        RunFolder(str(tmp_path)).save(model, {"iteration": 7}, final=True, keep=None)
    assert not list(tmp_path.iterdir())


def test_a_loss_scale_leaves_the_step_as_it_was_and_resumes(short, tmp_path, monkeypatch):
    """float16 itself needs a GPU, but its scaler runs anywhere."""
    options = [*short, "train.accumulate=2"]
    train("imfa_tiny", tmp_path / "plain", *options)
    scaler = "imfa.engine.precision.grad_scaler"
    monkeypatch.setattr(scaler, lambda *_: torch.GradScaler("cpu", 8.0, growth_interval=1))
    run = tmp_path / "scaled"
    train("imfa_tiny", run, *options)
    (run / "model_final.pth").unlink()
    train("imfa_tiny", run, *options, "--resume", "dataloader.train.num_workers=1")
    torch.testing.assert_close(weights(run), weights(tmp_path / "plain"), atol=0, rtol=0)
    assert read_checkpoint(run / "model_final.pth").training["scaler"]["scale"] == 8 * 2**4
