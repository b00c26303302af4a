"""Ours: the recipe for a few hundred labelled images, in minutes on a CPU."""

from .detr_r50_retrofit import data, dataloader, dims, lr_multiplier, model, optimizer, train

data.train.update(annotations="train.json", images=None)
data.val.update(annotations="val.json", images=None)
data.update(test_size=384, train_sizes=["${data.test_size}"], crop_chance=0.0)
dataloader.train.total_batch_size = 2

dims.dropout = 0.0
lr_multiplier.warmup = 30
train.update(epochs=4.0, eval_period=200, checkpointer=dict(period=200, max_to_keep=2))
