"""imTED: an R-CNN whose backbone and box head are an MAE encoder and decoder."""
