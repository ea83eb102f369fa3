import pytest
import torch

from stylegan3_icso.ops.filtered_lrelu import numba_kernel, reference, timing
from stylegan3_icso.ops.filtered_lrelu.timing import measure_seconds
from stylegan3_icso.ops.filtered_lrelu.validation import KernelValidator
from tests.plans import PLANS
from tests.simulated_cuda import simulate_cuda

PLAN = PLANS["t"]


@pytest.fixture(autouse=True)
def timings(tmp_path, monkeypatch):
    """An empty cache, and a stub for the clock. Returns the seconds that the next measurement reports."""
    seconds = {"kernel": 1.0, "reference": 5.0}
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(timing, "measure_seconds", lambda *_: dict(seconds))
    return seconds


def select_kernel(validator):
    return validator.select_kernel(torch.zeros(1, 16, 38, 38), PLAN, modulated=True, gradients=True)


def launch_inaccurate_kernel(args):
    output = numba_kernel.launch_kernel(args)
    return output._replace(y=output.y * 1.01)


def launch_underflowing_kernel(args):
    return numba_kernel.launch_kernel(args._replace(x=torch.nn.functional.hardshrink(args.x, 2.0**-14)))


def launch_uncompilable_kernel(args):
    raise RuntimeError("no compiler\nmany more lines")


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (launch_inaccurate_kernel, "output error"),
        (launch_underflowing_kernel, "small_gradient error"),
        (launch_uncompilable_kernel, "no compiler"),
    ],
)
def test_faulty_kernel_is_disabled_with_one_warning(kernel, cause, caplog):
    validator = KernelValidator(lambda: kernel)
    assert [select_kernel(validator), select_kernel(validator)] == [None, None]
    assert len(caplog.text.splitlines()) == 1
    assert cause in caplog.text


def test_validation_disables_tf32(monkeypatch):
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"  # torch's default
    run_reference = reference.filtered_lrelu
    precisions = []

    def record_precision(*arguments):
        precisions.append(torch.backends.cudnn.conv.fp32_precision)
        return run_reference(*arguments)

    monkeypatch.setattr(reference, "filtered_lrelu", record_precision)
    assert select_kernel(KernelValidator(lambda: numba_kernel.launch_kernel)) is numba_kernel.launch_kernel
    assert precisions == ["ieee"]
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"


@pytest.mark.parametrize(("kernel_seconds", "expected"), [(5.5, numba_kernel.launch_kernel), (20.0, None)])
def test_faster_implementation_is_selected_and_cached_on_disk(timings, kernel_seconds, expected):
    timings["kernel"] = kernel_seconds
    assert select_kernel(KernelValidator(lambda: numba_kernel.launch_kernel)) is expected
    timings["kernel"] = 100 / kernel_seconds
    assert select_kernel(KernelValidator(lambda: numba_kernel.launch_kernel)) is expected


@pytest.mark.parametrize(("capability", "expected"), [((7, 5), True), ((8, 0), False), ((9, 0), False)])
def test_timings_select_the_reference_only_on_a_gpu_before_sm_80(timings, monkeypatch, capability, expected):
    timings["kernel"] = 1000
    with simulate_cuda(), monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
        arguments = (numba_kernel.launch_kernel, PLAN, torch.float16, torch.device("cuda", 0), True, False)
        assert timing.is_reference_faster(*arguments) is expected


def test_timing_runs_both_implementations_forward_and_backward(monkeypatch):
    monkeypatch.setattr(timing, "_UPSAMPLED_VALUES", 1)
    launched_plans = set()

    def record_launch(args):
        launched_plans.add(args.plan)
        return numba_kernel.launch_kernel(args)

    seconds = measure_seconds(record_launch, PLAN, torch.float32, torch.device("cpu"), True, True)
    assert seconds.keys() == {"kernel", "reference"}
    assert launched_plans == {PLAN, PLAN.adjoint}


def test_reference_has_no_cuda_sync():
    with simulate_cuda() as counts:
        x = torch.ones(1, 3, 36, 36, device="cuda", requires_grad=True)
        with counts.forbid_synchronization():
            reference.filtered_lrelu(x, PLANS["r"]).sum().backward()
    assert counts.operators["convolution"] == 3
