"""The matmul kernel with a bias or ReLU, which need only the cube cores.

It is compiled separately, so a plain matmul compiles none of the epilogue.
"""

from typing import NamedTuple

from cubesim.kernels.common.tasks import list_unit_counts, make_sampling_rules
from cubesim.kernels.matmul.epilogue import Epilogue, declare_epilogue
from cubesim.kernels.matmul.kernel import emit_unit as emit_cube_unit
from cubesim.kernels.matmul.plan import MatmulPlan, get_schedule, make_plan
from cubesim.kernels.matmul.tiles import MatmulTaskGrid, make_task_grid
from cubesim.platforms.platform import Platform
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.program.batches import JittedProgram, Program, make_batch_emitter
from cubesim.simulator.program.builder import Builder
from cubesim.simulator.program.memory_plan import MemoryPlan
from cubesim.tiling.matmul.problem import Matmul
from cubesim.tiling.matmul.tiling import MatmulTiling


class FusedPlan(NamedTuple):
    """The constants that the jitted kernel reads."""

    matmul: MatmulPlan
    epilogue: Epilogue


def make_fused_plan(
    memory_plan: MemoryPlan, problem: Matmul, tiling: MatmulTiling, tasks: MatmulTaskGrid
) -> FusedPlan:
    """Declare the tensors and queues in `memory_plan`, and return the kernel's plan."""
    plan = make_plan(memory_plan, problem, tiling, tasks)
    return FusedPlan(plan, declare_epilogue(memory_plan, problem, tasks))


def build_program(problem: Matmul, tiling: MatmulTiling, platform: Platform, cores: int) -> Program:
    """Build the program for a legal `tiling`, on at most `cores` cores."""
    tasks = make_task_grid(problem, tiling, cores)
    memory_plan = MemoryPlan(platform, tasks.cores, 0, problem.hf32, problem.hf32_ties_away)
    plan = make_fused_plan(memory_plan, problem, tiling, tasks)
    schedule = get_schedule(plan.matmul)
    return JittedProgram(
        memory_plan, _emit_batch, plan, list_unit_counts(schedule), make_sampling_rules(schedule)
    )


@jitable
def emit_unit(builder: Builder, plan: FusedPlan, core: int, unit: int) -> None:
    """Emit unit of work `unit` of `core`."""
    emit_cube_unit(builder, plan.matmul, core, unit, plan.epilogue)


_emit_batch = make_batch_emitter(emit_unit)
