"""Small models and small data sets."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from detectron2.structures import BitMasks, Boxes, Instances, Keypoints
from PIL import Image

from imfa import load_model
from imfa.checkpoints import write_checkpoint
from imfa.cli import main
from imfa.config import load_config, save_config

TRAIN_NET = [sys.executable, str(Path(__file__).parents[1] / "projects/train_net.py")]
BOXES = [
    [("cat", 5, 5, 30, 30), ("dog", 40, 20, 30, 30)],
    [],
    [("dog", 9, 9, 40, 20)],
    [("cat", 1, 1, 9, 9)],
]
SMALL_BACKBONES = {
    "resnet": ["model.backbone.name=resnet26", "+model.backbone.options.channels=[8,8,16,16]"],
    "swin": [
        "model.backbone.name=swin_tiny_patch4_window7_224",
        "model.backbone.options={'embed_dim':12,'depths':[1,1,2,2],'num_heads':[1,1,2,2]}",
    ],
    "convnext": ["model.backbone.options={'dims':[8,8,16,16],'depths':[1,1,1,1]}"],
}


def shrinking(name):
    """Overrides that make any shipped config small, keeping its structure."""
    config = load_config(name)
    if "tiny" in name:
        return []
    if "encoder" in config.dims:
        small = ["dims.encoder={'width':32,'depth':2,'heads':1}", "dims.pyramid=16"]
        small += ["dims.decoder={'width':32,'depth':2,'heads':1}"]
        if "roi_heads" in config.model:
            small += ["model.backbone.taps=[0,0,1,1]", "model.roi_heads.batch_size_per_image=16"]
            small += ["model.proposal_generator.post_nms_topk=[20,10]"]
        return small
    family = next(key for key in SMALL_BACKBONES if config.model.backbone.name.startswith(key))
    return [
        "dims={'width':32,'heads':2,'hidden':32,'depth':3,'queries':20}",
        *SMALL_BACKBONES[family],
    ]


def sample(height, width, objects):
    """A random picture with targets for any task."""
    corners = torch.rand(objects, 2) * 20
    boxes = torch.cat([corners, corners + 15 + 25 * torch.rand(objects, 2)], dim=1)
    targets = Instances(
        (height, width),
        gt_boxes=Boxes(boxes),
        gt_classes=torch.randint(3, (objects,)),
        gt_masks=BitMasks(torch.rand(objects, height, width) > 0.5),
    )
    return {
        "image": torch.randint(256, (3, height, width), dtype=torch.uint8),
        "instances": targets,
    }


def person(height, width, labelled):
    joints = torch.cat([40 * torch.rand(1, 17, 2), torch.full((1, 17, 1), float(labelled))], dim=2)
    return sample(height, width, 0) | {
        "instances": Instances((height, width), gt_keypoints=Keypoints(joints))
    }


def write_coco(folder, boxes_by_image, size=(60, 80), name="labels.json"):
    """Each image's objects are (class name, x, y, w, h). Returns the file and its contents."""
    names = sorted({box[0] for boxes in boxes_by_image for box in boxes})
    contents = {
        "images": [],
        "annotations": [],
        "categories": [{"id": number, "name": label} for number, label in enumerate(names, 1)],
    }
    for number, boxes in enumerate(boxes_by_image, 1):
        pixels = np.random.default_rng(number).integers(256, size=(*size, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")
        contents["images"].append(
            {"id": number, "file_name": f"{number}.png", "height": size[0], "width": size[1]}
        )
        for label, x, y, w, h in boxes:
            contents["annotations"].append(
                {
                    "id": len(contents["annotations"]) + 1,
                    "image_id": number,
                    "category_id": names.index(label) + 1,
                    "bbox": [x, y, w, h],
                    "area": w * h,
                    "iscrowd": 0,
                    "segmentation": [[x, y, x + w, y, x + w, y + h, x, y + h]],
                }
            )
    (folder / name).write_text(json.dumps(contents))
    return folder / name, contents


def data_overrides(train, images, val=None):
    return [
        f"data.train.annotations={train}",
        f"data.train.images={images}",
        f"data.val.annotations={val or train}",
        f"data.val.images={images}",
    ]


def train(config, output, *arguments):
    """Runs `imfa train` on the CPU, and returns its results.json."""
    main(
        [
            "train",
            "--config-file",
            str(config),
            f"train.output_dir={output}",
            "train.device=cpu",
            *map(str, arguments),
        ]
    )
    return json.loads((output / "results.json").read_text())


def logged(output, name):
    rows = map(json.loads, (output / "metrics.json").read_text().splitlines())
    return [row[name] for row in rows if name in row]


def weights(folder, name="model_final.pth"):
    return torch.load(folder / name, weights_only=True)["model"]


def untrained(name, folder, *overrides):
    """A run's folder for a small model with random weights. Returns its config.yaml."""
    config = load_config(name, [*shrinking(name), "train.device=cpu", *overrides])
    folder.mkdir()
    save_config(config, folder / "config.yaml")
    write_checkpoint(folder / "model_final.pth", load_model(config), {})
    return folder / "config.yaml"
