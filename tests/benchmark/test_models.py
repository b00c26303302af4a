import json

import pytest

from imfa.cli import main
from tests.helpers import shrinking


@pytest.mark.parametrize("name", ["prtr_r50_imfa", "imted_mask_tiny"])
def test_every_task_and_part_is_reported(name, tmp_path):
    files = ["--json", str(tmp_path / "a.json"), "--chart", str(tmp_path / "a.png")]
    options = ["--device", "cpu", "--no-compile", "--size", "64", "64", "--config-file", name]
    main(["benchmark", "models", *shrinking(name), *options, *files])
    figures = json.loads((tmp_path / "a.json").read_text())
    peaks = {(row["task"], row["way"]): row["peak_bytes"] for row in figures["rows"]}
    assert len(peaks) == 6
    assert 0 < peaks["latency", "fused"] <= peaks["throughput", "fused"]
    assert len(figures["parts"]["fused"]) >= 5
    assert (tmp_path / "a.png").stat().st_size
