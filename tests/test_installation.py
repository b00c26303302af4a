"""The ways in which users get imfa running."""

import json
import os
import re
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


def install(source, folder):
    """In an environment that borrows this one's Detectron2. Returns a user's shell in `folder`."""
    run(sys.executable, "-m", "venv", "--system-site-packages", folder / "env")
    paths = {"PYTHONPATH": "", "PATH": f"{folder}/env/bin:{os.environ['PATH']}"}

    def shell(script):
        return run("bash", "-ec", script, cwd=folder, env=os.environ | paths)

    shell(f"python -m pip install --no-build-isolation --no-deps --ignore-installed '{source}'")
    code = "import imfa.configs, imfa.ops._cpu as cpu; print(cpu.__file__, imfa.configs.__file__)"
    assert shell(f"python -c '{code}'").count(str(folder / "env")) == 2
    assert "fused kernels" in shell("imfa info")
    return shell


def test_the_last_commit_installs_from_its_url_and_trains(tmp_path):
    shell = install(f"git+{ROOT.as_uri()}", tmp_path)
    short = "train.max_iter=5 data.generate.train=16 data.generate.val=4"
    assert "AP50" in shell(f"imfa train --config-file imfa_tiny {short}")


def test_the_guide_word_for_word_from_a_wheel(hub, real_data, tmp_path):
    clone = tmp_path / "clone"
    run("git", "clone", "--quiet", ROOT, clone)
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, clone)
    shell = install(*tmp_path.glob("*.whl"), tmp_path)
    for name in ("train.json", "val.json", "images"):
        (tmp_path / name).symlink_to(real_data / "bccd" / name)

    guide = (clone / "docs/guide.md").read_text()
    commands, snippet = (
        re.findall(rf"(?s)```{kind}\n(.*?)```", guide) for kind in ("sh", "python")
    )
    print(shell("".join(commands)))
    assert json.loads((tmp_path / "output/mine/results.json").read_text())["bbox"]["AP50"] > 80

    (tmp_path / "deployed.py").write_text("".join(snippet))
    deployed = [line.split()[:2] for line in shell("python deployed.py").splitlines()]
    drawn = json.loads(min((tmp_path / "output/drawn").glob("*.json")).read_text())["detections"]
    assert drawn and [name for name, _ in deployed] == [entry["class"] for entry in drawn]
    assert [float(score) for _, score in deployed] == pytest.approx(
        [entry["score"] for entry in drawn], abs=0.006
    )
