"""What holds for every operator, on every target."""

import os
import subprocess
import sys

import pytest
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from imfa import ops
from imfa.ops import backend, schemas
from imfa.ops.attention import attention
from imfa.ops.convolution import winograd
from tests.ops import cases

every_operator = pytest.mark.parametrize("family", cases.OPERATORS)
every_step = pytest.mark.parametrize("family", cases.OPERATORS + cases.STEPS)


def exact(case):
    with ops.use_reference():
        return case.results("cpu", torch.float64)


def error(result, truth):
    return ((result - truth).norm() / truth.norm().clamp(min=1)).item()


class KernelCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "imfa":
            self.calls.append((function, pytree.tree_map_only(torch.Tensor, torch.detach, args)))
        return function(*args, **(kwargs or {}))


@every_step
@pytest.mark.parametrize("seed", range(12))
def test_full_precision_matches_the_float64_reference(target, family, seed):
    case = cases.draw(family, seed)
    truths = exact(case)
    for dtype, tolerance in [(torch.float32, 3e-5), (torch.float64, 1e-12)]:
        if dtype in target.dtypes:
            for result, truth in zip(case.results(target.device, dtype), truths, strict=True):
                assert error(result, truth) < tolerance


@every_step
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_error_is_within_twice_pytorchs(target, family, dtype):
    """Pooled over seeds, as a single small tensor can be rounded luckily."""
    ours, plain = [], []
    for seed in range(6):
        case = cases.draw(family, seed).rounded(dtype)
        truths = exact(case)
        fused = case.results(target.device, dtype)
        with torch.no_grad():
            inferred = case.call(*case.prepared(target.device, dtype))
        with ops.use_reference():
            references = case.results(target.device, dtype)
        assert inferred.dtype == dtype
        for errors, results, output in [
            (ours, fused, inferred.cpu().double()),
            (plain, references, references[0]),
        ]:
            each = list(map(error, results, truths))
            errors.append([error(output, truths[0]), each[0], max(each[1:])])
    assert (torch.tensor(ours).mean(0) <= 2 * torch.tensor(plain).mean(0)).all()


@every_operator
@pytest.mark.parametrize("seed", range(4))
def test_autocast(target, family, seed):
    case = cases.draw(family, seed)
    truths = exact(case)

    def call(*arguments):
        with torch.autocast(target.device, torch.bfloat16):
            out = case.call(*arguments)
        assert out.dtype == torch.bfloat16
        return out

    results = case._replace(call=call).results(target.device, torch.float32)
    assert max(map(error, results, truths)) < 0.04


@every_step
@pytest.mark.parametrize("seed", range(3))
def test_gradcheck(family, seed):
    case = cases.draw(family, seed)
    leaves, structure = pytree.tree_flatten(case.prepared("cpu", torch.float64))
    assert torch.autograd.gradcheck(
        lambda *leaves: case.call(*pytree.tree_unflatten(leaves, structure)), leaves, fast_mode=True
    )


def test_every_kernel_is_reached_and_passes_opcheck(device):
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    with KernelCalls() as recorder:
        for family in cases.OPERATORS + cases.STEPS:
            for seed in range(2):
                cases.draw(family, seed).results(device, dtype)
        with torch.no_grad():
            attention(*torch.randn(3, 1, 70, 16), heads=2)
            winograd(torch.randn(1, 32, 5, 6), torch.randn(32, 32, 3, 3), None)
    calls = dict(recorder.calls)
    assert {kernel.name() for kernel in calls} == {f"imfa::{name}" for name in schemas.NAMES}
    for kernel, arguments in calls.items():
        torch.library.opcheck(kernel, arguments)


@every_step
def test_the_switch_turns_all_kernels_off(family):
    with KernelCalls() as recorder:
        exact(cases.draw(family, 0))
    assert not recorder.calls


@every_operator
def test_compiles_without_graph_breaks(device, family):
    case = cases.draw(family, 5)
    torch.compiler.reset()
    compiled = case._replace(call=torch.compile(case.call, fullgraph=True, backend="aot_eager"))
    assert max(map(error, compiled.results(device, torch.float32), exact(case))) < 3e-5


@pytest.mark.parametrize("family", [cases.keypoints, cases.rois, cases.attention])
def test_results_repeat_bit_for_bit(device, family):
    case = cases.draw(family, 5)
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    assert all(map(torch.equal, case.results(device, dtype), case.results(device, dtype)))


@every_operator
def test_missing_kernels_fall_back_with_the_cause_and_the_cure(family, monkeypatch):
    monkeypatch.setattr(backend, "_loaded", set())
    monkeypatch.setitem(backend.libraries, "cpu", ImportError("undefined symbol"))
    case = cases.draw(family, 0)
    with pytest.warns(backend.FallbackWarning, match="undefined symbol.*pip install"):
        results = case.results("cpu", torch.float64)
    assert max(map(error, results, exact(case))) == 0


def rerun(selection, **environment):
    command = [sys.executable, "-m", "pytest", "-qx", "-k", selection, "tests/ops"]
    subprocess.run(command, env=os.environ | environment, check=True)


@pytest.mark.parametrize("capability", ["default", "avx2"])
def test_narrower_vectors(capability):
    rerun("(full_precision and cpu) or test_attention or winograd", ATEN_CPU_CAPABILITY=capability)


@pytest.mark.slow
def test_emulated_kernels_under_sanitizers():
    """Catches reads out of bounds, misaligned wide loads and overflowing conversions."""
    libraries = [
        subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    newer = os.path.join(sys.prefix, "lib", "libstdc++.so.6")  # noqa: PTH118
    rerun(
        "emulated",
        IMFA_TEST_SANITIZE="address,alignment,float-cast-overflow,signed-integer-overflow",
        LD_PRELOAD=f"{libraries[0]} {newer if os.access(newer, os.R_OK) else libraries[1]}",
        ASAN_OPTIONS="detect_leaks=0",
    )


def test_the_operators_need_no_detectron2():
    code = "import sys, imfa.ops, imfa.benchmark.ops; sys.exit('detectron2' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
