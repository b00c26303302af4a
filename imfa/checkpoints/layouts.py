"""Other projects' tensor names, as rules that rewrite them into ours.

A rule is a pattern and its replacement, or None to drop the tensor. Rules apply in order.
"""

import re
from collections.abc import Sequence

import torch
from torch import Tensor

Rules = Sequence[tuple[str, str | None]]

# Conditional DETR, DAB-DETR, IMFA and PRTR all extend DETR's names.
DETR: Rules = [
    (r"^transformer\.(class_embed|decoder\.bbox_embed)\.", None),  # stored twice
    (r"^backbone\.0\.", "backbone."),
    (r"^(input_proj|projs\.3)\.", "projection."),
    (r"^projs\.", "transformer.sampler.projections."),
    (r"^class_embed\.", "transformer.decoder.class_head."),
    (r"^(bbox|kpt)_embed\.", "transformer.decoder.box_head."),
    (r"^(query|refpoint)_embed\.weight", "transformer.decoder.queries"),
    (r"\.level_embed", ".sampler.level_embed"),
    (r"\.sampling_pt\.", ".sampler.head."),
    (r"\.dynamic_layer\.", ".sampler.dynamic_ffn.generator."),
    (r"\.dynamic_(norm\d)", r".sampler.dynamic_ffn.\1"),
    (r"\.layers\.0\.ca_qpos_proj\.", ".first_content."),
    (r"\.ca_qpos_sine_proj\.", ".ca_qpos_proj."),
    (r"\.(sa|ca)_([qk])(content|pos)_proj\.", r".\1.\2_\3."),
    (r"\.(sa|ca)_v_proj\.", r".\1.v."),
    (r"^(transformer.*)\.(sa|self_attn)\.", r"\1.attention."),
    (r"\.(ca|cross_attn|multihead_attn)\.", ".cross_attention."),
    (r"\.in_proj_", ".qkv."),
    (r"\.out_proj\.", ".out."),
    (r"(coder\.layers\.\d+)\.(linear\d|activation)\.", r"\1.ffn.\2."),
    (r"(encoder\.layers\.\d+\.)norm2|(decoder\.layers\.\d+\.)norm3", r"\1\2ffn.norm"),
    (r"(coder\.layers\.\d+)\.norm1", r"\1.norm"),
    (r"(coder\.layers\.\d+)\.norm2", r"\1.cross_norm"),
]

ANCHOR_DETR: Rules = [
    (r"^transformer\.(class|bbox)_embed\.0\.", r"\1_embed."),
    (r"^transformer\.(class|bbox)_embed\.", None),  # the same tensors again
    (r"^input_proj\.0\.0\.", "input_proj."),
    (r"^input_proj\.0\.1\.", "input_proj.norm."),
    (r"\.position\.weight", ".decoder.queries"),
    (r"\.pattern\.weight", ".decoder.patterns"),
    (r"(\.adapt_pos\dd)\.2\.", r"\1.1."),
    (r"\.adapt_pos1d\.", ".position.adapter.layers."),
    (r"\.adapt_pos2d\.", ".decoder.adapter.layers."),
    (r"\.ffn\.norm2\.", ".ffn.norm."),
    (r"(decoder_layers\.\d+)\.norm1", r"\1.cross_norm"),
    (r"(decoder_layers\.\d+)\.norm2", r"\1.norm"),
    (r"coder_layers\.", "coder.layers."),
    *DETR,
]

TRANSFORMERS_DETR: Rules = [
    (r"^model\.decoder\.bbox_embed\.", None),  # stored twice
    (r"^model\.backbone\.(conv_encoder\.)?model\.(_backbone\.)?", "backbone.body."),
    (r"^model\.input_projection\.", "input_proj."),
    (r"^model\.query_(position|refpoint)_embeddings\.", "query_embed."),
    (r"^class_labels_classifier\.", "class_embed."),
    (r"^bbox_predictor\.", "bbox_embed."),
    (r"^model\.", "transformer."),
    (r"\.decoder\.layernorm\.", ".decoder.norm."),
    # DAB-DETR's nested modules
    (r"\.(self_attn|cross_attn)\.\1", r".\1"),
    (r"^(transformer.*)\.mlp\.", r"\1."),
    (r"\.output_proj\.", ".out_proj."),
    (r"_attn_(q|k)(?:uery|ey)_(content|pos)", r"_\1\2"),
    (r"_attn_value_", "_v_"),
    (r"\.self_([qkv])", r".sa_\1"),
    (r"\.cross_([qkv])", r".ca_\1"),
    (r"\.activation_fn\.", ".activation."),
    # all of them
    (r"\.self_attn_layer_norm\.", ".norm."),
    (r"\.(encoder|cross)_attn_layer_norm\.", ".cross_norm."),
    (r"\.final_layer_norm\.", ".ffn.norm."),
    (r"\.encoder_attn\.", ".cross_attn."),
    (r"^(transformer.*)\.fc(\d)\.", r"\1.linear\2."),
    (r"\.([qkv])_proj\.", r".qkv<\1>."),
    *DETR,
]

_BLOCK: Rules = [(r"\.(attn|mlp)\.", "."), (r"patch_embed\.proj\.", "patch_embed.")]

IMTED: Rules = [
    *_BLOCK,
    (r"^backbone\.fpn1\.", "backbone.resamplers.0."),
    (r"^backbone\.fpn2\.0\.", "backbone.resamplers.1."),
    (r"^backbone\.(?!resamplers)", "backbone.encoder."),
    (r"^neck\.lateral_convs\.", "backbone.pyramid.laterals."),
    (r"^neck\.fpn_convs\.", "backbone.pyramid.outputs."),
    (r"\.conv\.", "."),
    (r"\.ln\.", ".norm."),
    (r"^rpn_head\.", "proposal_generator.rpn_head."),
    (r"\.rpn_conv\.", ".conv."),
    (r"\.rpn_cls\.", ".objectness_logits."),
    (r"\.rpn_reg\.", ".anchor_deltas."),
    (r"^roi_head\.", "roi_heads."),
    (r"\.mfm_factor", ".box_pooler.modulator.factor"),
    (r"\.mfm_fc\.", ".box_pooler.modulator.projection."),
    (r"\.bbox_head\.norm\.", ".box_pooler.norm."),
    (r"\.bbox_head\.fc_cls\.", ".box_predictor.cls_score."),
    (r"\.bbox_head\.fc_reg\.", ".box_predictor.bbox_pred."),
    (r"\.bbox_head\.decoder_(box_)?", ".box_head."),
    *((rf"\.mask_head\.convs\.{i}\.", f".mask_head.mask_fcn{i + 1}.") for i in range(4)),
    (r"\.upsample\.", ".deconv."),
    (r"\.conv_logits\.", ".predictor."),
]

# Pretrained networks are named by part: see Model.PRETRAINED_PARTS.
MAE: Rules = [
    (r"^(mask_token|decoder_norm|decoder_pred)", None),
    *_BLOCK,
    (r"^decoder_", "decoder."),
    (r"^(?!decoder|norm)", "encoder."),
]

TRANSFORMERS_MAE: Rules = [
    (r"^(vit\.)?(embeddings\.|encoder\.)?", ""),
    (r"^decoder\.", ""),
    (r"^position_embeddings", "pos_embed"),
    (r"^patch_embeddings\.projection\.", "patch_embed."),
    (r"^layernorm\.", "norm."),
    (r"^(decoder_)?layers?\.", r"\1blocks."),
    (r"\.layernorm_before\.", ".norm1."),
    (r"\.layernorm_after\.", ".norm2."),
    (r"\.attention\.attention\.([qkv])\w+\.", r".qkv<\1>."),
    (r"\.attention\.output\.dense\.", ".proj."),
    (r"\.intermediate\.dense\.", ".fc1."),
    (r"\.output\.dense\.", ".fc2."),
    *MAE,
]

TIMM: Rules = [(r"^(fc|head|classifier|norm)\.", None), (r"^", "timm.")]

# A key that gives a layout away, its rules, and whether it is a whole detector.
LAYOUTS: Sequence[tuple[str, Rules, bool]] = [
    (r"transformer\.decoder\.queries|(backbone\.)?encoder\.cls_token", [], True),
    (r"transformer\.pattern\.weight", ANCHOR_DETR, True),
    (r"(query|refpoint)_embed\.weight", DETR, True),
    (r"model\.input_projection\.weight", TRANSFORMERS_DETR, True),
    (r"rpn_head\.rpn_conv\.weight", IMTED, True),
    (r"(vit\.)?embeddings\.cls_token", TRANSFORMERS_MAE, False),
    (r"cls_token", MAE, False),
]


def rename(key: str, rules: Rules) -> str | None:
    for pattern, replacement in rules:
        if replacement is not None:
            key = re.sub(pattern, replacement, key)
        elif re.search(pattern, key):
            return None
    return key


def recognise(keys: Sequence[str]) -> tuple[Rules, bool]:
    """Anything unknown is taken for a timm backbone, and fails when it is fitted if it is not."""
    for marker, rules, whole in LAYOUTS:
        if any(re.fullmatch(marker, key) for key in keys):
            return rules, whole
    return TIMM, False


def convert(tensors: dict[str, Tensor]) -> tuple[dict[str, Tensor], bool]:
    """The tensors under our names, and whether they are a whole detector."""
    rules, whole = recognise(list(tensors))
    ours = {name: tensor for key, tensor in tensors.items() if (name := rename(key, rules))}
    for name in [name for name in ours if "<q>" in name]:
        parts = [name.replace("<q>", f"<{part}>") for part in "qkv"]
        if all(part in ours for part in parts):
            ours[name.replace("<q>", "")] = torch.cat([ours.pop(part) for part in parts])
    return ours, whole
