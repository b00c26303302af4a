"""Writing an ONNX file, which takes its name only once it has given PyTorch's detections."""

import json
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from detectron2.layers import paste_masks_in_image
from detectron2.structures import Instances
from omegaconf import DictConfig
from PIL import Image

from imfa import ops
from imfa.data import MmdetResize
from imfa.data.shapes import draw_shapes
from imfa.engine.datasets import load_split
from imfa.engine.predictor import Predictor
from imfa.errors import UserError
from imfa.export.graphs import graph_of
from imfa.files import replacing

logger = logging.getLogger(__name__)

OPSET = 18
PICTURES = 3
# Two detections are the same within these: a score, a share of the picture's side, and of a mask.
SCORE_TOLERANCE, BOX_TOLERANCE, MASK_TOLERANCE = 1e-3, 1e-3, 0.02
# Rounding can tip a near tie in NMS or at a cut-off, and so swap a few.
MIN_AGREEMENT = 0.97


def export(
    config: DictConfig,
    checkpoint: str,
    output: Path,
    size: Sequence[int] | None = None,
    pictures: Sequence[Path] = (),
) -> None:
    """`size` fixes the input's height and width. The file is checked on `pictures`."""
    if output.suffix != ".onnx":
        raise UserError(f"--output must end in .onnx, got {output}")
    if size and min(size) < 32:
        raise UserError(f"--size must be at least 32 32, got {size}")
    exact = ["train.device=cpu", "train.amp.enabled=False", "train.compile=None"]
    predictor = Predictor(config, checkpoint, exact, detector=None)
    graph = graph_of(predictor.model)
    # Tracing the padding of windows for a free size takes PyTorch longer than anyone would wait.
    if not size and any(
        hasattr(x, "window_size") or hasattr(x, "img_size") for x in graph.modules()
    ):
        raise UserError("this model's backbone exports for one input size only; give --size H W")
    images = _check_images(config, predictor, pictures, size)
    expected = [predictor.model([{"image": x.permute(2, 0, 1)}])[0]["instances"] for x in images]
    if not any(map(len, expected)):
        raise UserError("the model finds nothing to check the file by; give pictures with --input")

    logger.info("Exporting, which takes a minute or two")
    model = _trace(graph, size)
    about = {key: config.data[key] for key in ("test_size", "max_size", "exif")}
    about["antialias"] = not isinstance(predictor.mapper.augmentations.augs[-1], MmdetResize)
    for key, value in (about | {"classes": predictor.class_names}).items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    contents = model.SerializeToString()
    agreeing, total = _compare(contents, images, expected)
    if agreeing < MIN_AGREEMENT * total:
        raise UserError(
            f"onnxruntime gives only {agreeing} of {total} detections as PyTorch does, so {output}"
            f" was not written{'' if size else '. Try a fixed --size'}"
        )
    output.parent.mkdir(parents=True, exist_ok=True)
    with replacing(output) as file:
        file.write(contents)
    logger.info(
        f"Wrote {output}. On {len(images)} pictures, onnxruntime gives {agreeing} of {total}"
        " detections as PyTorch does"
    )


def _check_images(
    config: DictConfig, predictor: Predictor, pictures: Sequence[Path], size: Sequence[int] | None
) -> list[torch.Tensor]:
    """Resized. Unless the size is fixed, one is also cut to an odd shape."""
    if pictures:
        arrays = [predictor.read(path) for path in pictures]
    else:
        try:
            records = load_split(config, "val").records[:PICTURES]
            arrays = [predictor.read(record["file_name"]) for record in records]
        except UserError:
            logger.info("data.val cannot be read, so the check is on drawn shapes")
            rng = np.random.default_rng(0)
            arrays = [np.array(draw_shapes(rng)[0]) for _ in range(PICTURES)]
    if size:
        arrays = [np.array(Image.fromarray(x).resize((size[1], size[0]))) for x in arrays]
        return list(map(torch.from_numpy, arrays))
    images = [predictor.mapper.prepare(x)[0]["image"].permute(1, 2, 0) for x in arrays]
    height, width = images[0].shape[:2]
    return [*images, images[0][: height - height // 7, : width - width // 3].contiguous()]


def _trace(graph: Any, size: Sequence[int] | None) -> Any:
    """The references are traced, as they are in standard operators."""
    example = torch.zeros(*(size or (421, 613)), 3, dtype=torch.uint8)
    free = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    for name in ("torch.onnx", "torch.export", "torch.fx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with ops.use_reference(), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        try:
            program = torch.onnx.export(
                graph,
                (example,),
                input_names=["image"],
                output_names=list(graph.outputs),
                dynamic_shapes=None if size else [free],
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).splitlines()[0]
            remedy = "" if size else ". Try a fixed --size"
            raise UserError(f"PyTorch cannot export this model: {cause}{remedy}") from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return program.model_proto


def _compare(
    contents: bytes, images: list[torch.Tensor], expected: list[Instances]
) -> tuple[int, int]:
    """How many detections have a twin on the other side, and how many there are."""
    agreeing = total = 0
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    session = onnxruntime.InferenceSession(contents, options, ["CPUExecutionProvider"])
    for image, ours in zip(images, expected, strict=True):
        try:
            outputs = session.run(None, {"image": image.numpy()})
        except Exception as error:  # onnxruntime's errors share no narrower class
            raise UserError(f"onnxruntime cannot run it: {error}. Try a fixed --size") from None
        boxes, scores, classes, *masks = map(torch.from_numpy, outputs)
        offsets = (boxes[:, None] - ours.pred_boxes.tensor).abs().amax(2) / max(image.shape)
        same = (classes[:, None] == ours.pred_classes) & (offsets <= BOX_TOLERANCE)
        same &= (scores[:, None] - ours.scores).abs() <= SCORE_TOLERANCE
        if masks:
            pasted = paste_masks_in_image(masks[0], boxes, ours.image_size).bool()
            for i, j in same.nonzero().tolist():
                mask = ours.pred_masks[j]
                same[i, j] = (pasted[i] != mask).sum() <= 1 + MASK_TOLERANCE * mask.sum()
        agreeing += int(min(same.any(0).sum(), same.any(1).sum()))
        total += max(same.shape)
    return agreeing, total
