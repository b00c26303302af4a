"""Pictures of detections, and of where IMFA sampled."""

import colorsys
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import matplotlib
import numpy as np
from detectron2.data.datasets.builtin_meta import KEYPOINT_CONNECTION_RULES
from detectron2.structures import Instances
from PIL import Image, ImageDraw, ImageFont

from imfa.errors import UserError
from imfa.modeling.detr.values import Samples
from imfa.results import extent

MIN_SIDE = 384  # smaller pictures are enlarged, so that labels fit
MIN_JOINT_SCORE = 0.2
SCALE_COLOURS = ("#ff3b30", "#ffd60a", "#30d158", "#0a84ff")  # C2 to C5


@lru_cache(maxsize=16)
def load_font(path: Path | None, size: int) -> ImageFont.FreeTypeFont:
    """By default DejaVu Sans, which has most alphabets but no Chinese, Japanese or Korean."""
    path = path or Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    try:
        return ImageFont.truetype(path, size)
    except OSError:
        raise UserError(f"cannot load the font {path}; give a .ttf, .otf or .ttc file") from None


def _canvas(pixels: np.ndarray) -> tuple[Image.Image, float]:
    image = Image.fromarray(pixels)
    zoom = max(1, MIN_SIDE / max(image.size))
    return image.resize((round(image.width * zoom), round(image.height * zoom))), zoom


def _label(
    pen: ImageDraw.ImageDraw,
    at: tuple[float, float],
    text: str,
    colour: str,
    font: ImageFont.FreeTypeFont,
) -> float:
    """Returns where the label ends on the right."""
    text = " ".join(text.split())
    right = at[0] + pen.textlength(text, font) + 4
    pen.rectangle((*at, right, at[1] + 1.25 * font.size), colour)
    pen.text((at[0] + 2, at[1]), text, "black", font)
    return right


def _tint(image: Image.Image, mask: np.ndarray, zoom: float, colour: str) -> None:
    rows, columns = extent(mask)
    if rows.stop:
        opacity = Image.fromarray(mask[rows, columns] * np.uint8(110))
        opacity = opacity.resize((round(opacity.width * zoom), round(opacity.height * zoom)))
        image.paste(colour, (round(columns.start * zoom), round(rows.start * zoom)), opacity)


def _skeleton(pen: ImageDraw.ImageDraw, joints: dict[str, tuple[float, float]], width: int) -> None:
    for first, second, colour in KEYPOINT_CONNECTION_RULES:
        if first in joints and second in joints:
            pen.line((joints[first], joints[second]), colour, width)
    for xy in joints.values():
        pen.circle(xy, 1.5 * width, "white", "black")


def draw_detections(
    pixels: np.ndarray,
    found: Instances,
    names: Sequence[str],
    joints: Sequence[str] = (),
    font: Path | None = None,
) -> Image.Image:
    """Boxes and labels, and any scores, masks and keypoints, on an RGB picture [H, W, 3]."""
    image, zoom = _canvas(pixels)
    pen, size = ImageDraw.Draw(image), max(11, max(image.size) // 50)
    scored, width = found.has("scores"), max(2, size // 6)
    for index in found.scores.argsort().tolist() if scored else range(len(found)):
        number = int(found.pred_classes[index])
        red, green, blue = (round(255 * c) for c in colorsys.hsv_to_rgb(number * 0.382 % 1, 0.6, 1))
        colour = f"#{red:02x}{green:02x}{blue:02x}"
        if found.has("pred_masks"):
            _tint(image, found.pred_masks[index].numpy(), zoom, colour)
        if found.has("pred_keypoints"):
            rows = zip(joints, found.pred_keypoints[index].tolist(), strict=True)
            seen = {name: (x * zoom, y * zoom) for name, (x, y, s) in rows if s > MIN_JOINT_SCORE}
            _skeleton(pen, seen, width)
        x1, y1, x2, y2 = (found.pred_boxes.tensor[index] * zoom).tolist()
        pen.rectangle((x1, y1, x2, y2), outline=colour, width=width)
        text = f"{names[number]} {found.scores[index]:.0%}" if scored else names[number]
        _label(pen, (max(x1, 0), max(y1 - 1.25 * size, 0)), text, colour, load_font(font, size))
    return image


def draw_samples(pixels: np.ndarray, stages: Sequence[Samples]) -> Image.Image:
    """As the IMFA paper's Figure 4: a panel for each stage, with each keypoint in the colour of
    the scale that it weighs most."""
    panels = []
    for number, samples in enumerate(stages, 1):
        image, _ = _canvas((pixels * 0.7).astype(np.uint8))
        pen, size = ImageDraw.Draw(image), max(11, max(image.size) // 40)
        font, levels = load_font(None, size), samples.scale_weights.shape[-1]
        colours = SCALE_COLOURS[-levels:]
        chosen = samples.scale_weights[0].argmax(-1).flatten().tolist()
        for (x, y), level in zip(samples.xy[0].flatten(0, 1).tolist(), chosen, strict=True):
            pen.circle((x * image.width, y * image.height), size / 4, colours[level], "black")
        left = _label(pen, (0, 0), f"after stage {number}", "white", font)
        for level, colour in enumerate(colours, 6 - levels):
            left = _label(pen, (left, 0), f"C{level}", colour, font)
        panels.append(image)
    return Image.fromarray(np.concatenate([np.asarray(panel) for panel in panels], axis=1))
