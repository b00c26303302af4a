"""Pictures of detections, and of where IMFA sampled."""

import colorsys
from collections.abc import Sequence

import numpy as np
from detectron2.structures import Instances
from PIL import Image, ImageDraw, ImageFont

from imfa.modeling.detr.values import Samples

MIN_SIDE = 384  # smaller pictures are enlarged, so that labels fit
SCALE_COLOURS = ("#ff3b30", "#ffd60a", "#30d158", "#0a84ff")  # C2 to C5


def _canvas(pixels: np.ndarray) -> tuple[Image.Image, float]:
    image = Image.fromarray(pixels)
    zoom = max(1, MIN_SIDE / max(image.size))
    return image.resize((round(image.width * zoom), round(image.height * zoom))), zoom


def _label(
    pen: ImageDraw.ImageDraw, at: tuple[float, float], text: str, colour: str, size: int
) -> float:
    """Returns where the label ends on the right."""
    font = ImageFont.load_default(size)
    right = at[0] + pen.textlength(text, font) + 4
    pen.rectangle((*at, right, at[1] + 1.25 * size), colour)
    pen.text((at[0] + 2, at[1]), text, "black", font)
    return right


def draw_detections(pixels: np.ndarray, found: Instances, names: Sequence[str]) -> Image.Image:
    """Boxes, labels and any masks on an RGB picture [H, W, 3], the best on top."""
    image, zoom = _canvas(pixels)
    pen, size = ImageDraw.Draw(image), max(11, max(image.size) // 50)
    for index in found.scores.argsort().tolist():
        number = int(found.pred_classes[index])
        red, green, blue = (round(255 * c) for c in colorsys.hsv_to_rgb(number * 0.382 % 1, 0.6, 1))
        colour = f"#{red:02x}{green:02x}{blue:02x}"
        if found.has("pred_masks"):
            opacity = Image.fromarray(found.pred_masks[index].numpy() * np.uint8(110))
            image.paste(colour, mask=opacity.resize(image.size))
        x1, y1, x2, y2 = (found.pred_boxes.tensor[index] * zoom).tolist()
        pen.rectangle((x1, y1, x2, y2), outline=colour, width=max(2, size // 6))
        text = f"{names[number]} {found.scores[index]:.0%}"
        _label(pen, (max(x1, 0), max(y1 - 1.25 * size, 0)), text, colour, size)
    return image


def draw_samples(pixels: np.ndarray, stages: Sequence[Samples]) -> Image.Image:
    """As the IMFA paper's Figure 4: a panel for each stage, with each keypoint in the colour of
    the scale that it weighs most."""
    panels = []
    for number, samples in enumerate(stages, 2):
        image, _ = _canvas((pixels * 0.7).astype(np.uint8))
        pen, size = ImageDraw.Draw(image), max(11, max(image.size) // 40)
        levels = samples.scale_weights.shape[-1]
        colours = SCALE_COLOURS[-levels:]
        chosen = samples.scale_weights[0].argmax(-1).flatten().tolist()
        for (x, y), level in zip(samples.xy[0].flatten(0, 1).tolist(), chosen, strict=True):
            pen.circle((x * image.width, y * image.height), size / 4, colours[level], "black")
        left = _label(pen, (0, 0), f"stage {number}", "white", size)
        for level, colour in enumerate(colours, 6 - levels):
            left = _label(pen, (left, 0), f"C{level}", colour, size)
        panels.append(image)
    return side_by_side(panels)


def side_by_side(images: Sequence[Image.Image]) -> Image.Image:
    """Pictures of one height."""
    return Image.fromarray(np.concatenate([np.asarray(image) for image in images], axis=1))
