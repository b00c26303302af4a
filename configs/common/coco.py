"""COCO, with DETR's augmentation, which imTED uses too."""

from detectron2.config import LazyCall as L
from detectron2.data import transforms as T

from imfa.data import DetectionMapper, DetrResize, TestLoader, TrainLoader, load_dataset
from imfa.evaluation import DetectionEvaluator

COCO = "${oc.env:DETECTRON2_DATASETS,datasets}/coco"


def split(name: str, kind: str = "instances", **options: object) -> object:
    annotations = f"{COCO}/annotations/{kind}_{name}.json"
    return L(load_dataset)(annotations=annotations, images=f"{COCO}/{name}", **options)


def loaders(resize: type, max_size_before_crop: object) -> dict:
    crop = [
        L(resize)(sizes="${data.sizes_before_crop}", max_size=max_size_before_crop),
        L(T.RandomCrop)(crop_type="absolute_range", crop_size="${data.crop_range}"),
    ]
    augmentations = [
        L(T.RandomFlip)(),
        L(T.RandomApply)(tfm_or_aug=L(T.AugmentationList)(augs=crop), prob="${data.crop_chance}"),
        L(resize)(sizes="${data.train_sizes}", max_size="${data.max_size}"),
    ]
    test_resize = L(resize)(sizes=["${data.test_size}"], max_size="${data.max_size}")
    return dict(
        train=L(TrainLoader)(
            mapper=L(DetectionMapper)(augmentations=augmentations, classes="${model.classes}"),
            total_batch_size=16,
            num_workers=4,
        ),
        # One image at a time, since padding changes the results.
        test=L(TestLoader)(
            mapper=L(DetectionMapper)(augmentations=[test_resize]), batch_size=1, num_workers=4
        ),
        evaluator=L(DetectionEvaluator)(
            classes="${model.classes}", max_detections="${data.max_detections}"
        ),
    )


data = dict(
    train=split("train2017"),
    val=split("val2017"),
    train_sizes=list(range(480, 801, 32)),  # of the short side
    test_size=800,
    max_size=1333,  # of the long side
    crop_chance=0.5,
    sizes_before_crop=[400, 500, 600],
    crop_range=[384, 600],
    max_detections=100,
    exif=True,  # whether labels and results refer to images as EXIF turns them
)
dataloader = loaders(DetrResize, max_size_before_crop=20000)  # DETR has no limit there
