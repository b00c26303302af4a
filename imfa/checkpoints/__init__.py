"""Reading weights in any known layout, and fitting them to a model."""

from imfa.checkpoints.files import Checkpoint, read_checkpoint, write_checkpoint
from imfa.checkpoints.fitting import load_whole, start_from
