import json

import pytest
import torch

import imfa
from imfa.cli import main
from tests.helpers import train

OPTIONS = ["dims.decoder.depth=3", "data.test_size=96", "data.generate={'train':160,'val':16}"]


def test_fitting_keeps_its_budget_and_the_exact_path(tmp_path, monkeypatch):
    monkeypatch.setattr("imfa.rejection.STEPS", 200)
    monkeypatch.setattr("imfa.rejection.SHARES", (1, 0.9, 0.5, 0.2, 0.01))
    exact, fast = tmp_path / "exact", tmp_path / "fast"
    steps = ["train.max_iter=250", "dataloader.train.total_batch_size=4"]
    before = train("imted_tiny", exact, *OPTIONS, *steps)["bbox"]["AP"]
    fit = ["fit-rejection", "--config-file", str(exact / "config.yaml"), "--images", "16"]
    main([*fit, "--output", str(fast), "--budget", str(before / 10)])
    report = json.loads((fast / "rejection.json").read_text())
    (chosen,) = (point for point in report["points"] if point["threshold"] == report["chosen"])
    assert report["points"][0]["ap"] == pytest.approx(before, abs=0.01)
    assert 0.01 < chosen["kept"] < 0.6 and chosen["ap"] >= 0.9 * before
    assert (fast / "rejection.png").stat().st_size

    # The figure was reckoned from the exact outputs. The model itself must agree with it.
    after = train(fast / "config.yaml", fast, "--eval-only")["bbox"]["AP"]
    assert after == pytest.approx(chosen["ap"], abs=0.01)
    off = ["--eval-only", "model.roi_heads.screen.threshold=0"]
    assert train(fast / "config.yaml", fast, *off)["bbox"]["AP"] == before

    model = imfa.load_model(fast / "config.yaml", fast / "model_final.pth")
    batch = [{"image": torch.randint(256, (3, 64, 64), dtype=torch.uint8)} for _ in range(2)]
    for together, sample in zip(model(batch), batch, strict=True):
        torch.testing.assert_close(
            together["instances"].scores, model([sample])[0]["instances"].scores
        )
    model.roi_heads.screen.threshold = 1
    assert [len(output["instances"]) for output in model(batch)] == [0, 0]

    with pytest.raises(SystemExit, match="would outdate"):
        train(fast / "config.yaml", tmp_path / "more", "train.max_iter=1")
    with pytest.raises(SystemExit, match="already holds checkpoints"):
        main([*fit, "--output", str(exact)])
    with pytest.raises(SystemExit, match="between two of the decoder's 3 blocks"):
        main([*fit, "--output", str(tmp_path / "late"), "--after", "3"])
