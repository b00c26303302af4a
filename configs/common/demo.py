"""What the two demo configs share: generated shapes, in small pictures."""

from detectron2.config import LazyCall as L
from omegaconf import DictConfig

from imfa.data import write_shapes


def use_shapes(data: DictConfig, dataloader: DictConfig, train: DictConfig) -> None:
    data.generate = L(write_shapes)(folder="${train.output_dir}/data", train=4000, val=200)
    for name in ("train", "val"):
        data[name].annotations = "${data.generate.folder}/" + f"{name}.json"
        data[name].images = "${data.generate.folder}/images"
    data.update(test_size=128, train_sizes=["${data.test_size}"], crop_chance=0.0)
    dataloader.train.update(total_batch_size=8, num_workers=0)
    dataloader.test.num_workers = 0
    train.update(init_checkpoint=None, log_period=100)
