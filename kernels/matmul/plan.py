"""The tensors, buffers and loop constants of the matmul kernel."""

import math
from typing import NamedTuple

from cubesim.kernels.common.l0_buffers import L0Queues, declare_l0_queues
from cubesim.kernels.common.tasks import TaskSchedule
from cubesim.kernels.common.zeroing import ZeroedOutput, count_zero_tiles
from cubesim.kernels.formats.nz_layout import get_nz_shape
from cubesim.kernels.matmul.operands import MatmulOperand
from cubesim.kernels.matmul.tiles import MatmulTaskGrid
from cubesim.platforms.dtypes import DTYPES, FRACTAL_LINES, get_block_elements
from cubesim.platforms.support.integer_math import ceil_div, round_up
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.machine import DTYPE_NAMES, L1
from cubesim.simulator.program.memory_plan import MemoryPlan
from cubesim.tiling.matmul.constraints import get_l1_slot_sizes
from cubesim.tiling.matmul.problem import Matmul, OperandStorage
from cubesim.tiling.matmul.storage import (
    CopyMethod,
    can_transpose_with_load3d,
    choose_copy_dtype,
    choose_copy_method,
    get_c_alignment,
)
from cubesim.tiling.matmul.tiling import MatmulTiling

STEPS_PER_UNIT = 64


class MatmulPlan(NamedTuple):
    """The constants that the jitted kernel reads."""

    tasks: MatmulTaskGrid
    a: MatmulOperand
    b: MatmulOperand
    b_first: bool
    paired: bool  # A and B share one set of L1 flags
    prefetches_next_tile: bool
    l0: L0Queues
    m_multiple: int  # Mmad's m includes the rows that the load to an Nz L0A pads, to this multiple
    n_multiple: int  # likewise, the columns that the load to L0B pads
    c: ZeroedOutput
    zeroing_units: int
    units_per_tile: int


@jitable
def get_schedule(plan: MatmulPlan) -> TaskSchedule:
    """Return the division of the kernel into units of work."""
    tasks = plan.tasks
    units_per_task = tasks.max_tiles_per_task * plan.units_per_tile
    return TaskSchedule(tasks.cores, tasks.task_count, plan.zeroing_units, units_per_task)


def make_plan(
    memory_plan: MemoryPlan, problem: Matmul, tiling: MatmulTiling, tasks: MatmulTaskGrid
) -> MatmulPlan:
    """Declare the tensors and queues in `memory_plan`, and return the kernel's plan."""
    dtype, c0, platform = problem.dtype, get_block_elements(problem.dtype), memory_plan.platform
    a_slot_elements, b_slot_elements = get_l1_slot_sizes(tiling)
    queues = {"a": memory_plan.queue("a", L1, dtype, a_slot_elements, tiling.al1_buffers)}
    if tiling.paired_l1:
        queues["b"] = memory_plan.beside(queues["a"], "b", L1, dtype, b_slot_elements)
    else:
        queues["b"] = memory_plan.queue("b", L1, dtype, b_slot_elements, tiling.bl1_buffers)

    def declare_operand(
        name: str, shape: tuple[int, ...], steps: int, storage: OperandStorage
    ) -> MatmulOperand:
        is_b, (rows, columns) = name == "b", shape[-2:]
        copy_method = choose_copy_method(storage, dtype, platform)
        copy_dtype = choose_copy_dtype(storage, dtype, platform)
        is_nz = copy_method == CopyMethod.NZ
        elements = (
            math.prod(get_nz_shape((rows, columns), DTYPES[dtype])) if is_nz else rows * columns
        )
        return MatmulOperand(
            is_b=is_b,
            address=memory_plan.declare_gm_tensor(
                name, dtype, problem.matrix_count * elements, "input"
            ),
            matrix_elements=elements,
            pitch=round_up(rows, FRACTAL_LINES) if is_nz else columns,
            copy_method=int(copy_method),
            copy_dtype=DTYPE_NAMES.index(copy_dtype),
            copy_c0=get_block_elements(copy_dtype),
            k_is_rows=storage.rows_are_k,
            loads_squares=storage.rows_are_k
            and not can_transpose_with_load3d(dtype, is_b, platform),
            c0=c0,
            slots=queues[name],
            flag_queue=queues["a" if tiling.paired_l1 else name],
            step_count=steps,
            resident=tiling.resident and is_b == tasks.n_outer,
            prefetched=tiling.prefetch != "none" and queues[name].slots > 1,
        )

    a = declare_operand("a", problem.a_shape, tiling.step_ka, problem.a_storage)
    b = declare_operand("b", problem.b_shape, tiling.step_kb, problem.b_storage)
    c_elements = math.prod(problem.c_shape)
    l0 = declare_l0_queues(memory_plan, tiling, dtype, tiling.unit_flag, problem.transpose_a)
    c = ZeroedOutput(
        address=memory_plan.declare_gm_tensor("c", problem.c_dtype, c_elements, "output"),
        elements=c_elements,
        alignment=get_c_alignment(problem, platform),
        cores=tasks.cores,
        m=tiling.base_m,
        n=tiling.base_n,
    )
    transposed_multiple = c0 if c0 > FRACTAL_LINES else 1
    return MatmulPlan(
        tasks=tasks,
        a=a,
        b=b,
        b_first=tiling.b_first,
        paired=tiling.paired_l1,
        prefetches_next_tile=tiling.prefetch == "across_tiles",
        l0=l0,
        m_multiple=transposed_multiple if a.k_is_rows and platform.l0a_layout == "Nz" else 1,
        n_multiple=transposed_multiple if b.k_is_rows else 1,
        c=c,
        zeroing_units=count_zero_tiles(c) if tasks.k.task_count > 1 else 0,
        units_per_tile=ceil_div(ceil_div(tasks.k.task_extent, tiling.base_k), STEPS_PER_UNIT),
    )
