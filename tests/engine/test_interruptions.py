"""Kills, terminations and full disks, on real processes."""

import os
import random
import resource
import signal
import subprocess
import time

import pytest
import torch

from tests.helpers import TRAIN_NET, logged, train, weights

STEPS = ["train.max_iter=24", "train.ema=0.9", "dataloader.train.num_workers=1"]


def start(run, *arguments, **options):
    command = [*TRAIN_NET, "--config-file", "imfa_tiny", "--resume", f"train.output_dir={run}"]
    return subprocess.Popen(
        [*command, "train.device=cpu", *arguments],
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        **options,
    )


def await_step(process):
    assert any(" iter " in line for line in process.stdout)


@pytest.mark.parametrize("kills", [2, pytest.param(8, marks=pytest.mark.slow)])
def test_sigkill_at_any_moment_changes_no_bit(kills, short, tmp_path):
    options = [*short, *STEPS, "train.checkpointer={'period':1,'max_to_keep':1}"]
    options += [f"train.max_iter={8 * kills}", "train.eval_period=5"]
    whole, run, draws = tmp_path / "whole", tmp_path / "run", random.Random(kills)
    results = train("imfa_tiny", whole, *options)
    for number in range(kills):
        with start(run, *options) as process:
            await_step(process)
            if number % 2:
                time.sleep(draws.uniform(0, 0.1))
            else:
                while process.poll() is None and not any(run.glob(".model_0*.partial")):
                    pass
            os.killpg(process.pid, signal.SIGKILL)
        assert process.returncode == -signal.SIGKILL
    assert train("imfa_tiny", run, "--resume", *options) == results
    for name in ("model_final.pth", "model_best.pth"):
        torch.testing.assert_close(weights(run, name), weights(whole, name), atol=0, rtol=0)
    rows = logged(run, "iteration")
    assert rows == sorted(set(rows)) and not list(run.glob(".model_*"))


@pytest.mark.parametrize(("processes", "kill"), [("1", os.killpg), ("2", os.kill)])
def test_sigterm_saves_first(processes, kill, short, tmp_path):
    options = [*short, *STEPS, "train.checkpointer.period=None", "--num-gpus", processes]
    run, whole = tmp_path / "run", tmp_path / "whole"
    with start(run, *options) as process:
        await_step(process)
        kill(process.pid, signal.SIGTERM)
        output = process.stdout.read()
    assert process.returncode == 143 and "Go on with --resume" in output, output
    assert "Traceback" not in output and len(list(run.glob("model_0*.pth"))) == 1
    for folder in (run, whole):
        train("imfa_tiny", folder, "--resume", *options)
    torch.testing.assert_close(weights(run), weights(whole), atol=0, rtol=0)


def test_a_full_disk_leaves_the_last_checkpoint(short, tmp_path):
    run = tmp_path / "run"
    train("imfa_tiny", run, *short, "train.checkpointer.max_to_keep=1")
    before = {path: path.read_bytes() for path in run.glob("*.pth")}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    try:
        for length in (5, 8):  # the next file is the final one, and then a periodic one
            with pytest.raises(SystemExit, match=r"cannot write .*model_\w+.pth: File too large"):
                train(run / "config.yaml", run, "--resume", f"train.max_iter={length}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path: path.read_bytes() for path in run.glob("*.pth*")} == before
