import pytest
import torch
import torch.nn.functional as F
from detectron2.utils.events import EventStorage

import imfa
from imfa import modeling as M
from imfa import ops
from imfa.analysis import flop_counter
from imfa.modeling.classes import mirrored_joints
from imfa.modeling.detr.values import Memory
from imfa.modeling.imted.position import resample
from imfa.modeling.layers import Conv2d
from tests import helpers

IMFA = "dab_detr_r50_imfa"
SAMPLER = "model.transformer.sampler"


def small(name, *overrides):
    return imfa.load_model(name, None, ["train.device=cpu", *helpers.shrinking(name), *overrides])


def stages(model, *sizes):
    return model.stages(model.batcher([helpers.sample(*size, 0)["image"] for size in sizes]))


def test_keypoints_start_apart():
    xy = stages(small(IMFA), (64, 64))[1].samples.xy[0]
    assert all(F.pdist(region).min() > 1e-3 for region in xy)


@pytest.mark.parametrize(
    ("override", "holds"),
    [
        (f"{SAMPLER}=None", lambda s: s is None),
        (f"{SAMPLER}.ratio=0.3", lambda s: s.xy.shape[1] == 6),
        (f"{SAMPLER}.keypoints=1", lambda s: s.xy.shape[2] == 1),
        (f"{SAMPLER}.dynamic_ffn=None", lambda s: s.tokens.mean(-1).abs().max() > 1e-3),
        (
            f"{SAMPLER}.scale_rule._target_=imfa.modeling.AveragedScales",
            lambda s: (s.scale_weights == 0.25).all(),
        ),
        (
            f"{SAMPLER}.keypoint_rule._target_=imfa.modeling.RandomKeypoints",
            lambda s: not s.xy.requires_grad,
        ),
    ],
)
def test_ablations_are_one_override(override, holds):
    plain, model = small(IMFA), small(IMFA, override).train()
    for net in (plain, model):
        if net.transformer.sampler:
            torch.nn.init.normal_(net.transformer.sampler.head.last.bias)
    assert holds(stages(model, (64, 64))[2].samples)
    assert not holds(stages(plain, (64, 64))[2].samples)
    sum(model([helpers.sample(64, 64, 2)]).values()).backward()
    assert all(p.grad is not None for p in model.parameters() if p.requires_grad)


@pytest.mark.parametrize(
    "name",
    ["swin_tiny_patch4_window7_224", "convnext_atto", "efficientnet_b0", "regnety_002", "test_vit"],
)
def test_any_timm_backbone_at_any_size(name):
    model = imfa.load_model(
        IMFA, None, ["train.device=cpu", "dims.depth=2", f"model.backbone.name={name}"]
    )
    with torch.no_grad():
        assert stages(model, (75, 131), (50, 67))[-1].prediction.coords.isfinite().all()


def test_row_column_attention_is_a_product_of_two_softmaxes():
    rows, columns, width = 3, 5, 8
    attention = M.RowColumnAttention(width, 1, 0.0)
    x, pos = torch.randn(1, 4, width), torch.randn(1, 4, 2 * width)
    cells, cell_pos = torch.randn(rows, columns, width), torch.randn(rows, columns, 2 * width)
    keys = (cells + cell_pos[..., :width]).mean(0), (cells + cell_pos[..., width:]).mean(1)
    qx, qy, kx, ky, v = attention.qkv.each(x + pos[..., :width], x + pos[..., width:], *keys, cells)
    ax, ay = ((q[0] @ k.T / width**0.5).softmax(-1) for q, k in [(qx, kx), (qy, ky)])
    expected = attention.out(torch.einsum("qx,qy,yxc->qc", ax, ay, v))
    memory = Memory(cells.flatten(0, 1)[None], cell_pos.flatten(0, 1)[None], None, (rows, columns))
    torch.testing.assert_close(attention(x, pos, memory)[0], expected)

    # Sampled tokens stay out of the grid's keys: once masked, they change nothing.
    padding = torch.arange(rows * columns + 2)[None] >= rows * columns
    joined = Memory(*(F.pad(t, (0, 0, 0, 2), value=3.0) for t in memory[:2]), padding, memory.grid)
    torch.testing.assert_close(attention(x, pos, joined)[0], expected)


@pytest.mark.parametrize("size", [(7, 7), (2, 2), (14, 20), (50, 68), (84, 13)])
def test_position_tables_resample_as_pytorch_does(size):
    table = torch.randn(1, 197, 6)
    grid = table[:, 1:].unflatten(1, (14, 14)).permute(0, 3, 1, 2)
    expected = F.interpolate(grid, scale_factor=[(n + 0.1) / 14 for n in size], mode="bicubic")
    torch.testing.assert_close(resample(table, *size), expected[0].flatten(1).T, atol=1e-4, rtol=0)


def test_only_the_top_down_pyramid_mixes_levels():
    maps = [torch.randn(1, 4, n, n, requires_grad=True) for n in (16, 8, 4, 2)]
    for kind, mixes in [(M.SimplePyramid, False), (M.TopDownPyramid, True)]:
        (grad,) = torch.autograd.grad(
            kind(4, 4)(maps)[0].square().sum(), maps[-1], allow_unused=True
        )
        assert (grad is not None) == mixes


def test_activation_checkpointing_changes_no_gradient():
    batch, grads = [helpers.sample(64, 96, 2)], []
    for enabled in (False, True):
        torch.manual_seed(0)
        model = small(
            "imted_faster_rcnn_vit_base", f"model.backbone.encoder.checkpointing={enabled}"
        )
        with EventStorage():
            sum(model.train()(batch).values()).backward()
        grads.append(model.backbone.encoder.patch_embed.weight.grad)
    assert torch.equal(*grads)


def test_anchors_beyond_an_images_own_padding_are_ignored():
    rpn = small("imted_faster_rcnn_vit_base").proposal_generator
    rpn.batch_size_per_image = 10**6
    anchors = rpn.anchor_generator(
        [torch.empty(1, 1, 128 // s, 128 // s) for s in (4, 8, 16, 32, 64)]
    )
    (labels,), _ = rpn.label_and_sample_anchors(anchors, [helpers.sample(60, 90, 0)["instances"]])
    assert (labels == 0).sum() == 3 * sum(-(-64 // s) * -(-96 // s) for s in (4, 8, 16, 32, 64))


def test_a_claim_needs_its_iou_and_changes_the_target():
    iou = torch.tensor([[0.6, 0.8, 0.1], [0.4, 0.0, 0.0], [0.0, 0.0, 0.2]])
    matches, labels = M.ClaimingMatcher(0.3, 0.7, 0.3)(iou)
    assert (matches[:2].tolist(), labels.tolist()) == ([1, 0], [1, 1, 0])


def test_matching_in_slices_changes_nothing():
    matcher = M.ClaimingMatcher(0.3, 0.7, 0.3)
    for rows in range(1, 20):
        iou = (torch.rand(rows, 50) ** 4 * 10).round() / 10  # with many ties
        torch.testing.assert_close(matcher.match(iou.split(3)), matcher(iou))


def test_boxes_shrink_at_most_62_times():
    box = M.BoxCoder([1.0] * 4).apply_deltas(
        torch.tensor([[0, 0, -9.0, 9.0]]), torch.tensor([[0, 0, 125.0, 2.0]])
    )
    torch.testing.assert_close(box[0, 2:] - box[0, :2], torch.tensor([2.0, 125.0]))


def test_joints_mirror_by_any_common_spelling():
    joints = [
        "Left_eye",
        "Right_eye",
        "L_wrist",
        "R_wrist",
        "LAnkle",
        "RAnkle",
        "ear left",
        "ear right",
        "tail",
        "bright",
    ]
    assert mirrored_joints(joints) == [1, 0, 3, 2, 5, 4, 7, 6, 8, 9]


def test_dab_keeps_300_detections_or_as_many_as_count():
    assert [small(IMFA, f"data.max_detections={n}").detections for n in (100, 500)] == [300, 500]


@pytest.mark.parametrize("name", [IMFA, "anchor_detr_r50_imfa", "imted_faster_rcnn_vit_base"])
def test_compiles_without_graph_breaks_and_follows_new_weights(name):
    torch.compiler.reset()
    plain, compiled = small(name), small(name)
    compiled.compile(fullgraph=True, backend="aot_eager")
    batch = [helpers.sample(64, 96, 2), helpers.sample(50, 70, 0)]
    for _ in range(2):
        for parameter in plain.parameters():
            parameter.data *= 1.1
        compiled.load_state_dict(plain.state_dict())
        losses = []
        for model in (plain, compiled):
            torch.manual_seed(0)
            with EventStorage():
                losses.append(model.train()(batch))
        torch.testing.assert_close(*losses)


@pytest.mark.slow
@pytest.mark.parametrize("name", [IMFA, "imted_tiny"])
def test_inductor_gives_the_same_scores_at_full_width(name):
    """Which loops it fuses, and whether it can, depends on the sizes."""
    shallow = ["dims.depth=2", "model.backbone.name=resnet10t"] * (name == IMFA)
    model, batch = imfa.load_model(name, overrides=shallow), [helpers.sample(256, 320, 0)]
    expected = model(batch)[0]["instances"].scores
    torch.compiler.reset()
    model.compile()
    torch.testing.assert_close(model(batch)[0]["instances"].scores, expected)


@pytest.mark.parametrize("name", ["resnet26", "resnext50_32x4d", "seresnet50", "resnetblur50"])
@torch.no_grad()
def test_resnets_fast_paths_agree_with_timm_and_follow_the_weights(name):
    """The last stage has no convolution on its shortcut, which is then an output too."""
    options = {"channels": [16, 32, 32, 32], "layers": [2, 2, 2, 2], "output_stride": 16}
    backbone, images = M.TimmBackbone(name, options, True).eval(), torch.randn(2, 3, 160, 192)
    for _ in range(2):
        for tensor in backbone.buffers():
            tensor.uniform_(0.5, 1)
        with ops.use_reference(), flop_counter() as plain:
            expected = backbone(images)
        with flop_counter() as fused:
            found = backbone(images)
        for ours, theirs in zip(found, expected, strict=True):
            assert (ours - theirs).abs().max() < 1e-5 * theirs.abs().max()
        assert fused.get_total_flops() == plain.get_total_flops()


@pytest.mark.parametrize("stride", [1, 2, (3, 2)])
def test_a_narrow_pointwise_convolution_is_pytorchs(stride):
    layer = Conv2d(4, 6, 1, stride).to(memory_format=torch.channels_last)
    x = torch.randn(2, 4, 23, 32).contiguous(memory_format=torch.channels_last)
    weight, bias = (p.detach().double().requires_grad_() for p in layer.parameters())
    ours, theirs = layer(x), F.conv2d(x.double(), weight, bias, stride)
    torch.testing.assert_close(ours, theirs.float())
    for output in (ours, theirs):
        output.square().mean().backward()
    torch.testing.assert_close(layer.weight.grad, weight.grad.float())
