"""Operator calls and host synchronizations on the tests' simulated CUDA device. Each Triton launch is one call."""

from unittest.mock import patch

import click

from stylegan3_icso.ops.filtered_lrelu.dispatch import GPU_KERNEL_VALIDATOR
from tests.simulated_cuda import simulate_cuda
from tests.simulated_cuda.stub_kernel import launch_stub_kernel
from tools.benchmarks.workloads import Workload, create_step
from tools.tables import print_table

WORKLOADS = [
    Workload("synthesis", "R-256", 1),
    Workload("scoring", "R-256", 1),
    Workload("default-training", "R-256", 1),
]


def count_operators(workload):
    """Return the `Counts` of the second run of `workload`; the first one fills caches."""
    with patch.object(GPU_KERNEL_VALIDATOR, "select_kernel", lambda *_: launch_stub_kernel), simulate_cuda() as counts:
        run_step = create_step(workload, "cuda", "fp16")
        run_step()
        with counts.measure() as step_counts:
            run_step()
    return step_counts


def measure_row(workload):
    counts = count_operators(workload)
    return [workload.name, counts.operator_count, counts.synchronization_count]


@click.command(help=__doc__)
def main():
    print_table(["Task", "Operator calls", "Synchronizations"], map(measure_row, WORKLOADS))


if __name__ == "__main__":
    main()
