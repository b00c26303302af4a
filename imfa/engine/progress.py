"""What a run prints."""

import datetime
import logging
import sys
from pathlib import Path

from detectron2.utils import comm
from detectron2.utils.events import EventStorage

logger = logging.getLogger(__name__)


def start_logging(file: Path | None = None, stamped: bool = True) -> None:
    """Only the first process speaks, and the libraries below keep quiet."""
    ours = logging.getLogger("imfa")
    ours.handlers, ours.propagate = [logging.NullHandler()], False
    ours.setLevel(logging.INFO)
    if comm.is_main_process():
        ours.addHandler(logging.StreamHandler(sys.stdout))
        if file is not None:
            ours.addHandler(logging.FileHandler(file, encoding="utf-8", delay=True))
    else:  # but each process has its own damaged images to report
        ours.addHandler(logging.StreamHandler())
        ours.handlers[-1].addFilter(logging.Filter("imfa.data.loaders"))
    logging.raiseExceptions = False  # a full disk gets one message, from whatever is saved next
    for handler in ours.handlers:
        handler.setFormatter(
            logging.Formatter("[%(asctime)s] " * stamped + "%(message)s", "%H:%M:%S")
        )
    # It would log each error with a traceback before raising it.
    logging.getLogger("detectron2").addHandler(logging.NullHandler())


def duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


def log_progress(storage: EventStorage, max_iter: int, window: int) -> None:
    """Losses are medians over the last `window` iterations."""
    histories, done = storage.histories(), storage.iter + 1
    step = histories["time"].avg(1000)
    terms = ", ".join(
        f"{name.removeprefix('loss_')} {history.median(window):.3g}"
        for name, history in histories.items()
        if name.startswith("loss_")
    )
    logger.info(
        f"iter {done}/{max_iter}  eta {duration(step * (max_iter - done))}"
        f"  loss {histories['total_loss'].median(window):.4g} ({terms})"
        f"  lr {histories['lr'].latest():.2g}  {step:.3g} s/iter"
    )
