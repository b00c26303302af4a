import logging
import os
from pathlib import Path

import pytest
import torch

from imfa import ops

torch.backends.cuda.matmul.allow_tf32 = False
torch.backends.cudnn.allow_tf32 = False


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds coco_mini/, bccd/ and nuclei/."""
    if "IMFA_TEST_DATA" not in os.environ:
        pytest.skip("set IMFA_TEST_DATA to a folder of real data sets")
    return Path(os.environ["IMFA_TEST_DATA"]).resolve()


@pytest.fixture(params=["fused", "reference"])
def path(request):
    """Runs a test on the kernels, and again on the references."""
    with ops.use_reference(request.param == "reference"):
        yield request.param


@pytest.fixture(scope="session")
def hub():
    """For tests that download pretrained weights."""
    if os.environ.get("IMFA_TEST_HUB") != "1":
        pytest.skip("set IMFA_TEST_HUB=1 to download weights from huggingface.co")


@pytest.fixture(autouse=True)
def _quiet_logger():
    """A command points the log at its own terminal and folder."""
    yield
    logger = logging.getLogger("imfa")
    logger.handlers, logger.propagate = [], True


@pytest.fixture
def short(tmp_path):
    """Overrides for a few steps on two classes."""
    from tests.helpers import BOXES, data_overrides, write_coco

    labels, _ = write_coco(tmp_path, BOXES)
    periods = ["train.max_iter=4", "train.log_period=1", "train.checkpointer.period=2"]
    return [*data_overrides(labels, tmp_path), *periods, "dataloader.train.total_batch_size=2"]
