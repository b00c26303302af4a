"""The IMFA paper's DETR: 300 queries and the focal loss, for 50 epochs."""

from imfa import modeling as M

from .detr_r50 import data, dataloader, dims, lr_multiplier, model, optimizer, train

dims.queries = 300
model.transformer.decoder.class_head._target_ = M.FocalHead
model.criterion.cost_weights.ce = model.criterion.loss_weights.ce = 2.0
lr_multiplier.update(drops=[40], length=50)
train.epochs = 50.0
