"""Image files. EXIF rotation is applied, so that coordinates refer to what a viewer shows."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from imfa.errors import UserError


@contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"cannot read the image {path}: {cause}") from None


def image_size(path: str | Path) -> tuple[int, int]:
    """Height and width, from the header alone."""
    with _opened(path) as image:
        # PNG's own getexif would decode the whole picture.
        turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return image.size if turned else (image.height, image.width)


def read_image(path: str | Path) -> np.ndarray:
    """RGB uint8 [H, W, 3]. 16-bit pixels are scaled so that 65535 becomes 255."""
    with _opened(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in ("I", "F"):
            raise UserError(
                f"{path} has 32-bit pixels of no fixed range; convert it to 8 or 16 bits"
            )
        if image.mode.startswith("I;16"):
            return (np.asarray(image) / 257).round().astype(np.uint8)[..., None].repeat(3, axis=2)
        return np.array(image.convert("RGB"))
