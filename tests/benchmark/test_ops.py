import json

import pytest
import torch

from imfa.benchmark import measure, peers
from imfa.cli import main

QUICK = ["benchmark", "ops", "--quick", "--no-compile", "--device", "cpu"]


def test_every_operator_agrees_and_needs_no_more_memory_than_eager(tmp_path):
    main([*QUICK, "--json", str(tmp_path / "ops.json")])
    rows = json.loads((tmp_path / "ops.json").read_text())["rows"]
    assert len({(row["op"], row["mode"]) for row in rows}) == 10
    assert all(0 < row["peak_bytes"]["fused"] <= row["peak_bytes"]["eager"] for row in rows)


def test_a_disagreement_stops_it(monkeypatch):
    right = peers.plain_roi_tokens
    monkeypatch.setattr(peers, "plain_roi_tokens", lambda *arguments: 1.01 * right(*arguments))
    with pytest.raises(ArithmeticError, match="plain is off"):
        main([*QUICK, "--only", "roi_tokens"])


def test_peak_memory_counts_what_is_held_at_once():
    def job():
        torch.empty(1000)
        return torch.empty(500), torch.empty(750)

    assert measure.peak_bytes(job, torch.device("cpu")) == 4 * 1250
