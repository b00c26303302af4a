"""DETR and its relatives, with and without IMFA."""
