"""Metrics. Saved configs refer to these names, so they stay."""

from imfa.evaluation.detection import DetectionEvaluator
from imfa.evaluation.localisation import LocalisationEvaluator
from imfa.evaluation.pose import PoseEvaluator
