"""Models learn, through the command line, on real images."""

import json

import pytest

from imfa.cli import main
from tests.helpers import data_overrides, logged, shrinking, train

pytestmark = pytest.mark.slow

# A small DETR that trains from random weights, on the demo's backbone.
SMALL = [
    "dims={'width':64,'heads':8,'hidden':128,'depth':2,'queries':40,'dropout':0}",
    "model.backbone.name=resnet18",
    "model.backbone.pretrained=False",
    "model.backbone.options={'channels':[16,32,64,64],'layers':[1,1,1,1],'output_stride':16}",
    "model.transformer.sampler.dynamic_ffn.hidden=16",
    "optimizer.lr=1e-3",
    "optimizer.rates=[]",
    "lr_multiplier={'drops':[4],'length':5,'factor':0.1,'warmup':50}",
    "dataloader.train.num_workers=0",
    "dataloader.test.num_workers=0",
    "train.log_period=100",
]


@pytest.fixture
def bccd(real_data):
    return data_overrides(
        real_data / "bccd/train.json", real_data / "bccd/images", real_data / "bccd/val.json"
    )


@pytest.mark.parametrize("host", ["detr_focal", "conditional_detr", "anchor_detr", "dab_detr"])
def test_imfa_detectors_overfit_four_images(host, real_data, tmp_path):
    data = data_overrides(real_data / "bccd/train.json", real_data / "bccd/images")
    data += ["data.train.fraction=0.014", "data.val.fraction=0.014", "data.test_size=96"]
    data += ["dataloader.train.mapper.augmentations=${dataloader.test.mapper.augmentations}"]
    steps = ["dataloader.train.total_batch_size=4", "train.max_iter=1000"]
    assert train(f"{host}_r50_imfa", tmp_path, *SMALL, *data, *steps)["bbox"]["AP50"] > 80


def test_prtr_with_imfa_overfits_a_few_people(real_data, tmp_path):
    labels = real_data / "coco_mini/annotations/person_keypoints_val2017.json"
    data = data_overrides(labels, real_data / "coco_mini/val2017")
    data += [
        f"data.{split}.{key}"
        for split in ("train", "val")
        for key in ("keep_empty=False", "fraction=0.07")
    ]
    data += ["data.crop_size=[96,72]", "dataloader.train.mapper={'scale':0,'rotation':0}"]
    # PRTR decodes without the background logit, so spare queries that have only memorised
    # "background" can take a joint by chance.
    steps = ["dims.queries=17", "dataloader.train.total_batch_size=8", "train.max_iter=1000"]
    assert train("prtr_r50_imfa", tmp_path, *SMALL, *data, *steps)["keypoints"]["AP"] > 50


def test_imted_base_learns_from_the_real_mae(hub, bccd, tmp_path):
    small = ["data={'train_sizes':[224],'test_size':224,'crop_chance':0}", "data.val.fraction=0.1"]
    small += [
        "model.roi_heads.batch_size_per_image=32",
        "model.proposal_generator.post_nms_topk=[100,50]",
    ]
    steps = ["dataloader.train.total_batch_size=1", "train.max_iter=40", "train.log_period=10"]
    train("imted_faster_rcnn_vit_base", tmp_path, *bccd, *small, *steps)
    losses = logged(tmp_path, "total_loss")
    assert losses[-1] < 0.8 * losses[0]


def test_masks_on_nuclei(real_data, tmp_path):
    folder = real_data / "nuclei"
    data = data_overrides(folder / "train.json", folder / "images", folder / "val.json")
    data += [
        "data={'crop_chance':1,'sizes_before_crop':[512],'crop_range':[128,128]}",
        "data.train_sizes=[128]",
        "data.test_size=512",
        "data.max_detections=400",
        "model.proposal_generator.pre_nms_topk=[300,1000]",
    ]
    steps = [
        "model.proposal_generator.post_nms_topk=[100,500]",
        "train.max_iter=1000",
    ]
    results = train("imted_mask_tiny", tmp_path, *data, *steps)
    assert results["bbox"]["AP50"] > 20 and results["segm"]["AP50"] > 20


def test_few_shot_low_shot_and_occlusion(bccd, tmp_path, capsys):
    """The commands of docs/imted.md."""
    data = [*bccd, "data.test_size=224", "dataloader.train.total_batch_size=4", "optimizer.lr=1e-3"]
    base, novel = tmp_path / "base", tmp_path / "novel"
    known = ["data.train.classes=[RBC,Platelets]", "data.val.classes=[RBC,Platelets]"]
    assert train("imted_tiny", base, *data, *known, "train.max_iter=1000")["bbox"]["AP50"] > 25

    start = [
        f"train.init_checkpoint={base}/model_final.pth",
        "train.freeze=[backbone.encoder,backbone.resamplers]",
    ]
    shots = ["data.train.shots=10", "dataloader.evaluator.novel=[WBC]", "train.max_iter=300"]
    assert train("imted_tiny", novel, *data, *start, *shots)["bbox"]["AP-novel"] > 10

    runs = {share: tmp_path / str(share) for share in (0.1, 0.5)}
    for share, run in runs.items():
        train("imted_tiny", run, *data, f"data.train.fraction={share}", "train.max_iter=200")
    capsys.readouterr()
    main(["class-ap", *map(str, runs.values()), "--plot", str(tmp_path / "plot.png")])
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [int(row[2]) / 3348 for row in rows if row[1] == "RBC"] == pytest.approx(
        [0.1, 0.5], rel=0.25
    )

    weights = f"train.init_checkpoint={novel}/model_final.pth"
    train(
        "imted_tiny",
        tmp_path / "occluded",
        *data,
        weights,
        "--eval-only",
        "data.val.min_overlap=0.5",
    )
    detections = json.loads((tmp_path / "occluded/coco_instances_results.json").read_text())
    assert 0 < len({entry["image_id"] for entry in detections}) < 72


def test_localisation_overfits_a_few_white_cells(real_data, tmp_path):
    name = "localise_decoder_vit_base"
    data = data_overrides(real_data / "bccd/train.json", real_data / "bccd/images")
    data += [
        f"data.{split}.{key}"
        for split in ("train", "val")
        for key in ("classes=[WBC]", "fraction=0.03")
    ]
    data += ["dataloader.train.mapper.augmentations=${dataloader.test.mapper.augmentations}"]
    steps = ["dataloader.train.total_batch_size=8", "train.max_iter=400", "optimizer.lr=2e-3"]
    metrics = train(name, tmp_path, *shrinking(name), "train.init_checkpoint=None", *data, *steps)
    assert metrics["localisation"]["CorLoc"] > 80
