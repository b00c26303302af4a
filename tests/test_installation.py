"""The ways in which users get imfa running."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, **options).stdout


def test_both_demo_detectors_learn():
    run("make", "demo", cwd=ROOT)
    for name in ("imfa", "imted"):
        folder = ROOT / "output/demo" / name
        metrics = json.loads((folder / "results.json").read_text())["bbox"]
        assert metrics["AP50"] > 50 and metrics["APs"] > 10 and metrics["APl"] > 50
        assert (folder / "pictures/val_0000.jpg").exists()


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_trains_on_the_kernels(route, tmp_path):
    """Of the last commit, in an environment that borrows this one's Detectron2."""
    run(sys.executable, "-m", "venv", "--system-site-packages", tmp_path / "env")
    python, source = tmp_path / "env/bin/python", f"git+{ROOT.as_uri()}"
    if route == "wheel":
        run("git", "clone", "--quiet", ROOT, tmp_path / "clone")
        run(
            sys.executable,
            "-m",
            "build",
            "--no-isolation",
            "--outdir",
            tmp_path,
            tmp_path / "clone",
        )
        (source,) = tmp_path.glob("*.whl")
    run(
        python,
        "-m",
        "pip",
        "install",
        "--no-build-isolation",
        "--no-deps",
        "--ignore-installed",
        source,
    )

    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": ""}}
    code = "import imfa.configs, imfa.ops._cpu as cpu; print(cpu.__file__, imfa.configs.__file__)"
    assert run(python, "-c", code, **outside).count(str(tmp_path / "env")) == 2
    imfa = tmp_path / "env/bin/imfa"
    assert "fused kernels" in run(imfa, "info", **outside)
    short = ["train.max_iter=5", "data.generate.train=16", "data.generate.val=4"]
    assert "AP50" in run(imfa, "train", "--config-file", "imfa_tiny", *short, **outside)
