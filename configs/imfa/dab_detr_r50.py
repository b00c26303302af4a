"""DAB-DETR."""

from imfa import modeling as M

from ..common.detr_parts import decoder, encoder
from .detr_focal_r50 import data, dataloader, dims, lr_multiplier, model, optimizer, train

dims.dropout = 0.0
model.transformer.position.temperature = 20
model.transformer.encoder = encoder(M.DabEncoder, M.PackedAttention, M.PReLU)
model.transformer.decoder = decoder(
    M.DabDecoder, M.SplitAttention, M.ConditionalAttention, M.FocalHead, M.PReLU
)
model.criterion.distances.eps = 1e-6
model.criterion.loss_weights.ce = 1.0
model.min_detections = 300
