import json

import numpy as np
import pytest
from PIL import Image

from imfa.cli import main
from tests.helpers import BOXES, data_overrides, write_coco


def test_clean_data_is_counted_and_drawn(tmp_path, capsys):
    labels, _ = write_coco(tmp_path, BOXES)
    Image.new("RGB", (80, 60)).save(tmp_path / "3.png")
    main(["check-data", *data_overrides(labels, tmp_path)[:2], "--output", str(tmp_path / "out")])
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["cat", "2"] in rows and ["train:", "image", "width", "80", "80", "80"] in rows
    drawn = np.argwhere(np.asarray(Image.open(tmp_path / "out/train-3.jpg")).max(2) > 100)
    assert drawn.max(0) / (384 / 80) == pytest.approx([29, 49], abs=1)


def test_every_fault_is_listed_at_once(tmp_path, capsys):
    labels, contents = write_coco(tmp_path, BOXES * 2)
    (tmp_path / "1.png").unlink()
    (tmp_path / "2.png").write_bytes(b"")
    Image.open(tmp_path / "3.png").save(tmp_path / "3.png", "JPEG")
    (tmp_path / "3.png").write_bytes((tmp_path / "3.png").read_bytes()[:-900])
    contents["images"][3]["width"] = 81
    exif = Image.Exif()
    exif[0x112] = 3
    Image.new("RGB", (80, 60)).save(tmp_path / "6.png", exif=exif)
    labels.write_text(json.dumps(contents))
    data = data_overrides(labels, tmp_path, val="gone.json")
    with pytest.raises(SystemExit, match="5 faults"):
        main(["check-data", *data, "--samples", "1", "--output", str(tmp_path / "out")])
    lines = capsys.readouterr().out.splitlines()
    faults = [line for line in lines if line.startswith("FAULT")]
    names = ["1.png", "2.png", "3.png", "4.png", "gone.json"]
    assert all(name in line for name, line in zip(names, faults, strict=True))
    assert any("EXIF" in line and "6.png" in line for line in lines)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["train-6.jpg"]
