"""Data sets, augmentation and loading. Saved configs refer to these names, so they stay."""

from imfa.data.augmentations import DetrResize, MmdetResize
from imfa.data.datasets import Dataset, load_dataset
from imfa.data.detection import DetectionMapper
from imfa.data.loaders import TestLoader, TrainLoader
from imfa.data.pose import PersonMapper
from imfa.data.shapes import write_shapes
