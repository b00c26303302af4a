"""Video files, a frame at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from PIL import Image

from imfa.data.images import check_pixels
from imfa.errors import UserError
from imfa.files import replacing

SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".webm", ".wmv"}
TICK = Fraction(1, 90_000)  # of a second, in the files that we write


class Frame(NamedTuple):
    pixels: np.ndarray  # RGB uint8 [H, W, 3], turned as a player shows it
    time: float  # in seconds since the first frame


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


class Video:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._stream() as stream:
            self.length: int | None = stream.frames or None
            self.rate: Fraction = stream.average_rate or Fraction(25)

    @contextmanager
    def _stream(self) -> Iterator[Any]:
        try:
            # As a file, so that neither its name nor a playlist in it can lead to the network.
            with (
                self.path.open("rb") as file,
                av.open(file, "r", options={"protocol_whitelist": "none"}) as container,
            ):
                if not container.streams.video:
                    raise UserError(f"{self.path} holds no video")
                stream = container.streams.video[0]
                check_pixels(self.path, stream.codec_context.width, stream.codec_context.height)
                yield stream
        except (OSError, av.FFmpegError) as error:
            raise UserError(f"cannot read the video {self.path}: {error.strerror}") from None

    def frames(self) -> Iterator[Frame]:
        """Raises after the last good frame of a damaged file."""
        count = packets = 0
        start = None
        with self._stream() as stream:
            for packet in stream.container.demux(stream):
                packets += bool(packet.size)
                for frame in packet.decode():
                    pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                    time = count / self.rate if frame.time is None else frame.time
                    start = time if start is None else start
                    yield Frame(np.ascontiguousarray(pixels), float(time - start))
                    count += 1
            # Only MP4's count is exact: AVI's includes frames that were never stored.
            short = "mp4" in stream.container.format.name and packets < (self.length or 0)
        if short or not count:
            raise UserError(f"{self.path} is cut short after {count} frames")


@contextmanager
def writing_video(path: Path, rate: Fraction) -> Iterator[Callable[[Image.Image, float], None]]:
    """Gives a function that adds a picture at a time in seconds, to H.264 with no sound."""
    with replacing(path) as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate, options={"preset": "veryfast"})
        codec, tick = stream.codec_context, -1
        codec.time_base = TICK

        def add(picture: Image.Image, time: float) -> None:
            nonlocal tick
            if tick < 0:  # the format needs even sides
                codec.width, codec.height = (side + side % 2 for side in picture.size)
            frame = av.VideoFrame.from_image(picture)
            tick = max(tick + 1, round(time / TICK))
            frame.pts, frame.time_base = tick, TICK
            container.mux(stream.encode(frame))

        yield add
        container.mux(stream.encode())
