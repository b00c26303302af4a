"""Two CPU processes on loopback."""

import json
import shutil
import socket
import subprocess
import sys

import pytest
import torch

from tests.helpers import TRAIN_NET, logged, shrinking, train

NAME = "dab_detr_r50_imfa"


def moments(run):
    """After one step, AdamW's first moment is a tenth of the gradient."""
    state = torch.load(run / "model_final.pth", weights_only=True)["training"]["optimizer"]
    return {name: values["exp_avg"] for name, values in state.items()}


def test_processes_and_accumulation_give_the_gradients_of_one_pass(short, tmp_path):
    """Its BatchNorm is frozen, as in the recipe. One image has no objects."""
    options = [*short, *shrinking(NAME), "dataloader.train.total_batch_size=4"]
    options += ["data={'train_sizes':[96],'test_size':96,'crop_chance':0}", "train.max_iter=1"]
    options += ["dataloader.train.num_workers=0", "dataloader.test.num_workers=0"]
    train(
        NAME, tmp_path / "start", *options, "model.backbone.pretrained=False", "optimizer.lr=0.01"
    )
    options += [f"train.init_checkpoint={tmp_path}/start/model_final.pth", "train.clip_norm=None"]
    train(NAME, tmp_path / "one", *options)
    expected = moments(tmp_path / "one")
    assert max(moment.abs().max() for moment in expected.values()) > 0.01
    for way in (["train.accumulate=3"], ["--num-gpus", "2", "train.accumulate=2"]):
        train(NAME, tmp_path / "other", "--overwrite", *options, *way)
        torch.testing.assert_close(moments(tmp_path / "other"), expected, atol=1e-5, rtol=1e-4)


def test_torchrun_trains_quietly_and_evaluates_as_one(short, tmp_path):
    """In each epoch, one process gets only the image without objects."""
    run = tmp_path / "run"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    options = ["--config-file", "imted_mask_tiny", "train.device=cpu", f"train.output_dir={run}"]
    done = subprocess.run(
        [*torchrun, TRAIN_NET[1], *options, *short], capture_output=True, text=True
    )
    assert done.returncode == 0 and done.stdout.count("iter 4/4") == 1, done.stderr
    assert "Traceback" not in done.stderr and "Warning" not in done.stderr
    shutil.copytree(run, tmp_path / "one")
    alone = train(run / "config.yaml", tmp_path / "one", "--eval-only", "--resume")
    assert alone["bbox"] == pytest.approx(json.loads((run / "results.json").read_text())["bbox"])
    detections = (
        json.loads((x / "coco_instances_results.json").read_text()) for x in (run, tmp_path / "one")
    )
    together, apart = (sorted((d["image_id"], d["score"]) for d in found) for found in detections)
    assert together and sum(together, ()) == pytest.approx(sum(apart, ()), abs=1e-5)


def test_a_mistake_is_reported_once(short, tmp_path, capfd):
    with pytest.raises(SystemExit, match="not a positive multiple of the 2 processes"):
        train(
            "imfa_tiny", tmp_path, *short, "--num-gpus", "2", "dataloader.train.total_batch_size=3"
        )
    assert not capfd.readouterr().err


def test_two_machines_on_loopback(short, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"tcp://127.0.0.1:{free.getsockname()[1]}"
    command = [*TRAIN_NET, "--config-file", "imfa_tiny", "--num-machines", "2", "--dist-url", url]
    command += [*short, "train.device=cpu", f"train.output_dir={tmp_path}/run", "--machine-rank"]
    machines = [subprocess.Popen([*command, rank]) for rank in "01"]
    assert [machine.wait(300) for machine in machines] == [0, 0]
    assert logged(tmp_path / "run", "iteration") == [0, 1, 2, 3]
