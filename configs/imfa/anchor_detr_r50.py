"""Anchor DETR: 300 points with 3 patterns each, and row-column attention."""

from detectron2.config import LazyCall as L

from imfa import modeling as M

from ..common.detr_parts import WIDTH, decoder, encoder
from .detr_focal_r50 import data, dataloader, dims, lr_multiplier, model, optimizer, train

dims.update(hidden=1024, dropout=0.0)
model.projection._target_ = M.NormedProjection
model.transformer.position = L(M.AxisPosition)(width=WIDTH, offset=0.5)
model.transformer.encoder = encoder(M.AnchorEncoder, M.RowColumnAttention)
model.transformer.decoder = decoder(
    M.AnchorDecoder, M.PackedAttention, M.RowColumnAttention, M.FocalHead, patterns=3
)
dataloader.train.total_batch_size = 8
