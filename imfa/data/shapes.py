"""The demo's data: small and large shapes of any colour on a mottled background."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as rle

from imfa.files import write_json

SHAPES = ("disc", "square", "triangle")
SIDE = 192
SMALLEST, LARGEST = 16, 128  # so that COCO's small, medium and large all occur


def write_shapes(folder: str, train: int, val: int, seed: int = 0) -> None:
    """Writes train.json, val.json and images/ with that many pictures."""
    root = Path(folder)
    (root / "images").mkdir(parents=True, exist_ok=True)
    categories = [{"id": number, "name": name} for number, name in enumerate(SHAPES, 1)]
    for stream, (split, count) in enumerate({"train": train, "val": val}.items()):
        rng = np.random.default_rng([seed, stream])
        images: list[dict[str, Any]] = []
        notes: list[dict[str, Any]] = []
        for number in range(count):
            picture, objects = draw_shapes(rng)
            name = f"{split}_{number:04}.jpg"
            picture.save(root / "images" / name, quality=95)
            images.append({"id": number, "file_name": name, "height": SIDE, "width": SIDE})
            notes += [
                note | {"id": len(notes) + i, "image_id": number}
                for i, note in enumerate(objects, 1)
            ]
        write_json(
            root / f"{split}.json",
            {"images": images, "annotations": notes, "categories": categories},
        )


def draw_shapes(rng: np.random.Generator) -> tuple[Image.Image, list[dict[str, Any]]]:
    mottle = Image.fromarray(rng.integers(10, 90, (6, 6, 3), dtype=np.uint8))
    picture = mottle.resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    objects: list[dict[str, Any]] = []
    sizes = np.exp(rng.uniform(np.log(SMALLEST), np.log(LARGEST), rng.integers(3, 9)))
    for size in sorted(sizes.astype(int).tolist(), reverse=True):
        tries = [[x, y, size, size] for x, y in rng.integers(0, SIDE - size, (20, 2)).tolist()]
        taken = [note["bbox"] for note in objects]
        free = [box for box in tries if not np.any(rle.iou([box], taken, [0] * len(taken)))]
        if not free:
            continue
        x, y, _, _ = box = free[0]
        shape = int(rng.integers(len(SHAPES)))
        angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
        outline = [
            0.5 + 0.5 * np.column_stack([np.cos(angles), np.sin(angles)]),
            np.array([[0, 0], [1, 0], [1, 1], [0, 1]]),
            np.array([[0.5, 0], [1, 1], [0, 1]]),
        ][shape]
        colour = rng.permutation([255, *rng.integers(60, 256, 2)])
        ImageDraw.Draw(picture).polygon(
            (outline * (size - 1) + [x, y]).ravel().tolist(), tuple(colour.tolist())
        )
        polygon = (outline * size + [x, y]).round(1).ravel().tolist()
        objects.append({"category_id": shape + 1, "bbox": box, "segmentation": [polygon]})
    return picture, objects
