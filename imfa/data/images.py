"""Image files. With `exif`, rotation is applied, so coordinates refer to what a viewer shows."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps

from imfa.data.limits import MAX_PIXELS
from imfa.errors import UserError

T = TypeVar("T")

# Pillow's own limit is below the largest phone cameras'.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Header(NamedTuple):
    height: int
    width: int
    oriented: bool  # EXIF turns or mirrors it


def is_image(path: Path) -> bool:
    """By its name. Hidden files, such as macOS's ._photo.jpg, are none."""
    kind = Image.registered_extensions().get(path.suffix.lower())
    return kind in Image.OPEN and kind not in ("MPEG", "HDF5") and not path.name.startswith(".")


def check_pixels(path: str | Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UserError(
            f"{path} is {width}x{height}, over the limit of {MAX_PIXELS:,} pixels; shrink it"
        )


def _check_mode(name: str | Path, image: Image.Image) -> None:
    if image.mode in ("I", "F"):
        raise UserError(f"{name} has 32-bit pixels of no fixed range; convert it to 8 or 16 bits")


def _orientation(image: Image.Image) -> int:
    """PNG's own getexif would decode the whole picture."""
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)


@contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            check_pixels(path, *image.size)
            _check_mode(path, image)
            yield image
    except UserError:
        raise
    except Image.DecompressionBombError:
        raise UserError(f"{path} is over the limit of {MAX_PIXELS:,} pixels; shrink it") from None
    except (OSError, SyntaxError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"cannot read the image {path}: {cause}") from None


def read_header(path: str | Path, exif: bool = True, decode: bool = False) -> Header:
    """With `decode`, also finds damage further on in the file."""
    with _opened(path) as image:
        orientation = _orientation(image)
        # Pillow turns a TIFF by itself.
        turned = exif and orientation in (5, 6, 7, 8) and image.format != "TIFF"
        height, width = image.size if turned else image.size[::-1]
        if decode:
            image.draft(None, (1, 1))  # a JPEG is read whole, at an eighth of its size
            image.load()
        return Header(height, width, orientation in range(2, 9))


def read_image(path: str | Path, exif: bool = True) -> np.ndarray:
    with _opened(path) as image:
        return rgb_pixels(image, exif)


def rgb_pixels(image: Image.Image, exif: bool = True) -> np.ndarray:
    """RGB uint8 [H, W, 3]. 16-bit pixels are scaled so that 65535 becomes 255."""
    _check_mode("the picture", image)
    if exif and _orientation(image) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        return (np.asarray(image) / 257).round().astype(np.uint8)[..., None].repeat(3, axis=2)
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def try_each(read: Callable[[str], T], paths: Sequence[str]) -> Iterator[T | UserError]:
    """On threads, which hide the delays of a network's file system."""

    def attempt(chunk: Sequence[str]) -> list[T | UserError]:
        results: list[T | UserError] = []
        for path in chunk:
            try:
                results.append(read(path))
            except UserError as error:
                results.append(UserError(*error.args))  # without the frames that it holds
        return results

    with ThreadPoolExecutor() as pool:
        for results in pool.map(attempt, (paths[i : i + 64] for i in range(0, len(paths), 64))):
            yield from results
