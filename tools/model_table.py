"""Rewrite the table in docs/models.md: each shipped config's size beside the papers' figures."""

import re
from pathlib import Path

from tabulate import tabulate

from imfa.analysis import analyze, default_size, scratch_parameters
from imfa.config import load_config, shipped_configs

PAGE = Path(__file__).parents[1] / "docs" / "models.md"

# Millions of parameters, GFLOPs and AP as the papers give them, and the page's notes on any gap.
PAPERS: dict[str, tuple[float | None, float | None, str, str]] = {
    "detr_focal_r50": (41, 86, "34.9", ""),
    "detr_focal_r50_dc5": (None, 187, "36.7", "a"),
    "detr_focal_r50_imfa": (52, 105, "39.2", "a, b, e"),
    "detr_focal_swin_b": (105, None, "", ""),
    "detr_focal_swin_b_imfa": (115, None, "", "e"),
    "conditional_detr_r50": (44, 90, "40.9", "a"),
    "conditional_detr_r50_dc5": (None, 195, "43.8", "a"),
    "conditional_detr_r50_imfa": (53, 106, "44.0", "a, b"),
    "anchor_detr_r50": (37, 93, "42.1", ""),
    "anchor_detr_r50_dc5": (None, 172, "44.2", "c"),
    "anchor_detr_r50_imfa": (46, 106, "44.5", ""),
    "dab_detr_r50": (44, 94, "42.2", "a"),
    "dab_detr_r50_dc5": (None, 202, "44.5", "a"),
    "dab_detr_r50_imfa": (53, 108, "45.5", "a, b"),
    "dab_detr_swin_t_imfa": (57, 114, "47.0", "a, b"),
    "dab_detr_convnext_b": (108, 287, "", "a"),
    "dab_detr_convnext_b_imfa": (117, 301, "", "a, b"),
    "prtr_r50": (None, 11.0, "68.2", ""),
    "prtr_r50_512": (None, 18.8, "71.0", ""),
    "prtr_r50_imfa": (None, 13.4, "72.7", "e"),
    "prtr_r101": (None, 19.1, "70.1", ""),
    "prtr_r101_512": (None, 33.4, "72.0", ""),
    "prtr_r101_imfa": (None, 21.5, "73.7", ""),
    "baseline_faster_rcnn_vit_small_1x": (42.6, 403, "42.4", "d"),
    "fpn_random_decoder_faster_rcnn_vit_small_1x": (30.1, 415, "42.2", "d"),
    "fpn_decoder_faster_rcnn_vit_small_1x": (30.1, 415, "42.5", "d"),
    "imted_ss_faster_rcnn_vit_small_1x": (30.1, 415, "43.2", "d"),
    "imted_faster_rcnn_vit_small_1x": (30.3, 430, "44.0", "d"),
    "baseline_faster_rcnn_vit_base": (None, None, "50.5", ""),
    "baseline_mask_rcnn_vit_base": (None, None, "51.3, mask 45.3", ""),
    "imted_ss_faster_rcnn_vit_small": (None, None, "47.3", ""),
    "imted_ss_faster_rcnn_vit_base": (None, None, "52.2", ""),
    "imted_ss_mask_rcnn_vit_small": (None, None, "48.0, mask 42.4", ""),
    "imted_ss_mask_rcnn_vit_base": (None, None, "52.3, mask 46.0", ""),
    "imted_faster_rcnn_vit_small": (None, None, "48.2", ""),
    "imted_faster_rcnn_vit_base": (None, None, "52.9", ""),
    "imted_faster_rcnn_vit_large": (None, None, "55.4", ""),
    "imted_mask_rcnn_vit_small": (None, None, "48.7, mask 42.7", ""),
    "imted_mask_rcnn_vit_base": (None, None, "53.3, mask 46.4", ""),
    "imted_mask_rcnn_vit_large": (None, None, "55.5, mask 48.1", ""),
    "imted_few_shot_base": (None, None, "base 50.6", ""),
    "imted_few_shot_10": (None, None, "novel 22.5", ""),
    "imted_few_shot_30": (None, None, "novel 30.2", ""),
    "detr_r50_retrofit": (None, None, "", "g"),
    "detr_r50_finetune": (None, None, "", "g"),
    "conditional_detr_r50_retrofit": (None, None, "", "g"),
    "dab_detr_r50_retrofit": (None, None, "", "g"),
    "localise_encoder_vit_base": (None, None, "mAP 43.4", "f"),
    "localise_random_decoder_vit_base": (None, None, "mAP 43.9", "f"),
    "localise_decoder_vit_base": (None, None, "mAP 44.8", "f"),
}
HEADERS = [
    "Config",
    "M params",
    "From scratch",
    "GFLOPs",
    "Paper: M params",
    "Paper: GFLOPs",
    "Paper: AP",
    "Notes",
]


def row(name: str) -> list[object]:
    config = load_config(name)
    total, scratch = analyze(config, default_size(config))[-1], scratch_parameters(config)
    ours = total.parameters / 1e6, scratch and scratch / 1e6, total.multiply_adds / 1e9
    return [
        f"`{name}`",
        *(f"{x:.1f}" if x else "" for x in ours),
        *PAPERS.get(name, (None, None, "", "")),
    ]


if __name__ == "__main__":
    names = [name for name, path in shipped_configs().items() if path.parent.name != "demo"]
    table = tabulate(map(row, names), HEADERS, "github", disable_numparse=True)
    PAGE.write_text(re.sub(r"(?m)^\| Config .*\n(\|.*\n)*", table + "\n", PAGE.read_text()))
