"""From users' pictures and videos to drawn copies and JSON: what `imfa predict` does."""

import itertools
import json
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from detectron2.structures import Instances
from PIL import Image
from tqdm import tqdm

from imfa.data.images import is_image
from imfa.data.video import Frame, Video, is_video, writing_video
from imfa.drawing import draw_detections, draw_samples
from imfa.engine.predictor import Predictor
from imfa.errors import UserError, some
from imfa.files import replacing, write_json
from imfa.results import coco_results

MAX_JPEG_SIDE = 65_500
OPENING = '{"file": '  # of each JSON file

Item = TypeVar("Item", bound=tuple[Any, ...])


def find_inputs(sources: Sequence[Path], output: Path) -> dict[str, Path]:
    """The pictures and videos, by a name of their own for their results."""
    named: dict[str, Path] = {}
    copies: dict[str, int] = {}
    for source in sources:
        found = [source]
        if source.is_dir():
            entries = sorted(source.glob("[!.]*"))
            found = [path for path in entries if is_image(path) or is_video(path)]
            if others := sorted(path.name for path in set(entries) - set(found)):
                print(f"Not pictures or videos, in {source}: {some(others)}", file=sys.stderr)
        for path in found:
            if path.parent.resolve() == output.resolve():
                raise UserError(f"--output must not be the folder of the input {path}")
            name = path.stem
            while name in named:
                copies[path.stem] = copies.get(path.stem, 1) + 1
                name = f"{path.stem}-{copies[path.stem]}"
            named[name] = path
    if not named:
        raise UserError(f"there are no pictures or videos in {some(sources)}")
    for name in named:
        _refuse_strangers(output, name)
    return named


def _refuse_strangers(output: Path, name: str) -> None:
    """Earlier results may be replaced. They are known by their JSON, which is written first."""
    with suppress(OSError), (output / f"{name}.json").open("rb") as file:
        if file.read(len(OPENING)) == OPENING.encode():
            return
    for suffix in ("json", "jpg", "sampling.jpg", "mp4"):
        if (path := output / f"{name}.{suffix}").exists():
            raise UserError(f"{path} is not imfa's and would be replaced; give another --output")


class Annotator:
    """Names each input that cannot be read, and goes on."""

    def __init__(
        self, predictor: Predictor, output: Path, font: Path | None, sampling: bool
    ) -> None:
        self.predictor, self.output, self.font, self.sampling = predictor, output, font, sampling
        self.failures = 0

    def __call__(self, inputs: dict[str, Path]) -> None:
        self.output.mkdir(parents=True, exist_ok=True)
        pictures = {name: path for name, path in inputs.items() if not is_video(path)}
        for (pixels, name), found in self._detect(self._pictures(pictures)):
            contents = {"file": str(inputs[name]), "detections": self._describe(found)}
            write_json(self.output / f"{name}.json", contents)
            self._save(self._draw(pixels, found), f"{name}.jpg")
            if self.sampling:
                panels = draw_samples(pixels, self.predictor.samples(pixels))
                self._save(panels, f"{name}.sampling.jpg")
        for name, path in inputs.items():
            if is_video(path):
                self._video(name, path)

    def _fail(self, error: UserError) -> None:
        tqdm.write(str(error), sys.stderr)
        self.failures += 1

    def _pictures(self, paths: dict[str, Path]) -> Iterator[tuple[np.ndarray, str]]:
        for name, path in tqdm(paths.items(), unit="picture", disable=None if paths else True):
            try:
                yield self.predictor.read(path), name
            except UserError as error:
                self._fail(error)

    def _frames(self, video: Video) -> Iterator[Frame]:
        try:
            yield from tqdm(
                video.frames(), video.path.name, video.length, unit="frame", disable=None
            )
        except UserError as error:
            self._fail(error)

    def _video(self, name: str, path: Path) -> None:
        try:
            video = Video(path)
        except UserError as error:
            return self._fail(error)
        results = self._detect(self._frames(video))
        if not (first := next(results, None)):
            return None
        with (
            writing_video(self.output / f"{name}.mp4", video.rate) as add,
            replacing(self.output / f"{name}.json") as file,
        ):
            file.write(f'{OPENING}{json.dumps(str(path))}, "frames": ['.encode())
            for number, (frame, found) in enumerate(itertools.chain([first], results)):
                add(self._draw(frame.pixels, found), frame.time)
                row = {"frame": number, "time": frame.time, "detections": self._describe(found)}
                file.write(f"{',' * bool(number)}\n{json.dumps(row)}".encode())
            file.write(b"\n]}\n")

    def _detect(self, items: Iterable[Item]) -> Iterator[tuple[Item, Instances]]:
        """Pairs items, whose first member is their pixels, with their detections."""
        waiting: deque[Item] = deque()  # itertools.tee would hold on to dozens of pictures

        def pixels() -> Iterator[np.ndarray]:
            for item in items:
                waiting.append(item)
                yield item[0]

        for found in self.predictor.stream(pixels()):
            yield waiting.popleft(), found

    def _draw(self, pixels: np.ndarray, found: Instances) -> Image.Image:
        names = self.predictor.class_names
        return draw_detections(pixels, found, names, self.predictor.joint_names, self.font)

    def _save(self, picture: Image.Image, name: str) -> None:
        picture.thumbnail((MAX_JPEG_SIDE, MAX_JPEG_SIDE))
        picture.save(self.output / name, quality=90)

    def _describe(self, found: Instances) -> list[dict[str, Any]]:
        fields = dict(found.get_fields())
        joints = fields.pop("pred_keypoints", None)
        entries = coco_results(Instances(found.image_size, **fields), None)
        for number, entry in enumerate(entries):
            del entry["image_id"]
            entry["class"] = self.predictor.class_names[entry.pop("category_id")]
            if joints is not None:
                rows = zip(self.predictor.joint_names, joints[number].tolist(), strict=True)
                entry["keypoints"] = dict(rows)
        return entries
