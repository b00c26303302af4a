"""Training, evaluating and predicting. Saved configs refer to these names, so they stay."""

from imfa.engine.optimizer import LayerDecay, ModuleRate, adamw
from imfa.engine.schedule import StepSchedule
