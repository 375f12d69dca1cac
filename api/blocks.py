"""The built-in matmul and convolution kernels as building blocks for a custom kernel."""

from cubesim.kernels.blocks.calls import count_tasks, emit_task, get_output_range, zero_output
from cubesim.kernels.blocks.plans import Block
from cubesim.kernels.common.tasks import OutputRange
from cubesim.kernels.frontends.python.blocks import add_block, validate_block_arguments
from cubesim.kernels.frontends.python.kernel import Kernel
from cubesim.platforms.loader import DEFAULT_PLATFORM, PlatformLike
from cubesim.platforms.support.errors import ProblemError
from cubesim.platforms.support.validators import validate_bool
from cubesim.runtime.job import make_job
from cubesim.tiling.base import Problem

__all__ = [
    "Block",
    "OutputRange",
    "count_tasks",
    "declare_block",
    "emit_task",
    "get_output_range",
    "zero_output",
]


def declare_block[T](
    kernel: Kernel,
    problem: Problem[T],
    tiling: T | None = None,
    *,
    platform: PlatformLike = DEFAULT_PLATFORM,
    output_is_workspace: bool = False,
) -> Block:
    """Add an operator's GM tensors and on-chip queues to a kernel, for all of its cube cores.

    The tensors have the operator's names and layouts, so `inputs` and `outputs` hold the same
    arrays as for `problem` itself. If `kernel.useful_macs` is None, it becomes the problem's.

    Args:
        kernel: A kernel with cube cores, no block and no body yet.
        problem: A `Matmul` without GELU, `Conv3d`, `Conv3dBackpropInput` or `Conv3dBackpropFilter`.
        tiling: A tiling of the problem's tiling type. None selects `default_tiling`.
        platform: The chip that the kernel will run on, on which the instructions depend.
        output_is_workspace: Whether the operator's output is an intermediate, and is not returned.

    Returns:
        The block, for `zero_output`, `count_tasks`, `emit_task` and `get_output_range`.

    Raises:
        ProblemError: If an argument is invalid, or the kernel already has a block or a tensor with
            an operand's name.
        TilingError: If `tiling` is illegal, or is an fprop or dgrad tiling that folds the batch.
        PlatformError: If `platform` cannot be loaded.
    """
    validate_block_arguments(kernel, problem)
    is_workspace = validate_bool(output_is_workspace, "output_is_workspace", ProblemError)
    job = make_job(problem, tiling, platform, kernel.cube_cores)
    job.get_program()  # validates the tiling
    return add_block(
        kernel,
        job.operator,
        problem,
        job.tiling,
        job.platform,
        "workspace" if is_workspace else "output",
    )
