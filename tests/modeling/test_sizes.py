import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from imfa import ops
from imfa.analysis import analyze, flop_counter, scratch_parameters
from imfa.config import load_config
from imfa.modeling import DecoderHead

# Counted on the authors' released models. Their FLOPs are fvcore's at 800x1066, with attention.
RELEASED = {
    "detr_r50": (41_524_768, 81.3),
    "detr_focal_r50": (41_575_968 - 257, 84.0),  # less the softmax's background row
    "conditional_detr_r50": (43_418_401, 85.3),
    "anchor_detr_r50": (37_038_711, None),
    "dab_detr_r50": (43_671_517, 86.6),
    "dab_detr_r50_imfa": (53_421_709, None),
    "prtr_r50": (41_505_236, None),
    "imted_faster_rcnn_vit_small": (30_298_272, None),
    "imted_faster_rcnn_vit_base": (122_742_688, None),
    "imted_faster_rcnn_vit_large": (346_211_232, None),
    "imted_mask_rcnn_vit_small": (32_941_552, None),
    "imted_mask_rcnn_vit_base": (125_385_968, None),
    "imted_mask_rcnn_vit_large": (348_854_512, None),
}


@pytest.mark.parametrize("name", RELEASED)
def test_sizes_are_the_released_models(name):
    parameters, gflops = RELEASED[name]
    *parts, total = analyze(load_config(name), (800, 1066))
    assert total.parameters == parameters
    assert sum(part.multiply_adds for part in parts) == total.multiply_adds
    assert gflops is None or total.multiply_adds / 1e9 == pytest.approx(gflops, rel=0.003)


def test_parameters_trained_from_scratch():
    assert scratch_parameters(load_config("imted_faster_rcnn_vit_small")) == 5_324_576


def test_the_decoder_kernels_are_counted():
    with torch.device("meta"):
        head, tokens = DecoderHead(16, 64, 2, 2), torch.empty(5, 49, 16)
    with flop_counter() as fused:
        head(tokens)
    with FlopCounterMode(display=False) as plain, ops.use_reference():
        head(tokens)
    after_the_mean = 2 * 5 * 48 * 256 * 64  # the last layer sees one token in 49
    assert fused.get_total_flops() == plain.get_total_flops() - after_the_mean


def test_sampling_and_pooling_are_counted():
    with torch.device("meta"), flop_counter() as counter:
        maps = [torch.empty(2, 8, 5, 5)] * 3
        ops.sample_keypoints(maps, torch.empty(2, 7, 2), torch.empty(2, 7, 3))
        ops.roi_tokens(maps[:1], [16], torch.empty(11, 5), torch.nn.LayerNorm(8))
    assert counter.get_total_flops() == 2 * 4 * 8 * (2 * 7 * 3 + 11 * 49)
