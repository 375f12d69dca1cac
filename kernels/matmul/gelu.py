"""The matmul kernel with GELU on the paired vector cores, overlapped tile by tile.

cube core, for each tile:             each of its vector cores, for each tile:
  wait until a staging slot is free     wait until the tile is ready
  multiply, Fixpipe to the slot         for each chunk of this core's rows:
  signal that the tile is ready           copy to UB, GELU, cast, copy to C
                                        signal that the slot is free

The slots are float32, so each element is rounded to the dtype of C once.
"""

from typing import NamedTuple

from cubesim.kernels.common.activations import emit_gelu
from cubesim.kernels.common.tasks import count_core_tasks, list_unit_counts
from cubesim.kernels.matmul.epilogue import (
    STAGING_SLOTS,
    Epilogue,
    declare_epilogue,
    get_staged_tile,
)
from cubesim.kernels.matmul.kernel import emit_unit as emit_cube_unit
from cubesim.kernels.matmul.plan import MatmulPlan, get_schedule, make_plan
from cubesim.kernels.matmul.tiles import get_c_offset, get_tile, make_task_grid
from cubesim.platforms.platform import Platform
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.machine import FIXP, MTE2, MTE3, UB, VECTOR
from cubesim.simulator.program.batches import (
    JittedProgram,
    Program,
    SamplingRules,
    make_batch_emitter,
    share,
)
from cubesim.simulator.program.builder import Builder
from cubesim.simulator.program.cast_calls import cast
from cubesim.simulator.program.copy_calls import data_copy
from cubesim.simulator.program.memory_plan import MemoryPlan
from cubesim.simulator.program.queues import Queue, alloc_tensor, free_tensor, hand_over
from cubesim.simulator.program.sync_calls import cross_core_set_flag, cross_core_wait_flag
from cubesim.tiling.matmul.problem import Matmul
from cubesim.tiling.matmul.tiling import MatmulTiling

_PAIR_MODE = 2  # a cross-core flag between a cube core and its vector cores
_READY_FLAG, _FREE_FLAG = 0, 1
_MAX_CHUNK_ELEMENTS = 8192  # at least the longest row of a tile
_UB_SLOTS = 2


class GeluPlan(NamedTuple):
    """The constants that the jitted kernel reads."""

    matmul: MatmulPlan
    epilogue: Epilogue
    vector_cores_per_cube_core: int
    chunk_elements: int
    sums: Queue
    results: Queue
    scratch: int
    requires_cast: bool


def build_program(problem: Matmul, tiling: MatmulTiling, platform: Platform, cores: int) -> Program:
    """Build the program for a legal `tiling`, on at most `cores` cube cores and their pairs."""
    tasks, ratio = make_task_grid(problem, tiling, cores), platform.vector_cores_per_cube_core
    memory_plan = MemoryPlan(
        platform, tasks.cores, tasks.cores * ratio, problem.hf32, problem.hf32_ties_away
    )
    elements = min(tiling.base_m * tiling.base_n, _MAX_CHUNK_ELEMENTS)
    plan = GeluPlan(
        matmul=make_plan(memory_plan, problem, tiling, tasks),
        epilogue=declare_epilogue(memory_plan, problem, tasks),
        vector_cores_per_cube_core=ratio,
        chunk_elements=elements,
        sums=memory_plan.queue("sums", UB, "float32", elements, _UB_SLOTS),
        results=memory_plan.queue("c", UB, problem.c_dtype, elements, _UB_SLOTS, (VECTOR, MTE3)),
        scratch=memory_plan.buffer("scratch", UB, "float32", elements),
        requires_cast=problem.c_dtype != "float32",
    )
    cube_units = list_unit_counts(get_schedule(plan.matmul))
    vector_units = [
        units // plan.matmul.units_per_tile for units in cube_units for _ in range(ratio)
    ]
    unit_counts = cube_units + vector_units
    # Paired cores must sample the same tiles, including those that omit _FREE_FLAG.
    step_units = [plan.matmul.units_per_tile] * len(cube_units) + [1] * len(vector_units)
    rules = SamplingRules([(units,) for units in unit_counts], step_units, STAGING_SLOTS)
    return JittedProgram(memory_plan, _emit_batch, plan, unit_counts, rules)


@jitable
def emit_unit(builder: Builder, plan: GeluPlan, core: int, unit: int) -> None:
    """Emit unit of work `unit` of `core`. An empty tile at the edge of C is signalled too."""
    cube_cores, units_per_tile = plan.matmul.tasks.cores, plan.matmul.units_per_tile
    if core >= cube_cores:
        cube_core, part = divmod(core - cube_cores, plan.vector_cores_per_cube_core)
        _emit_vector_tile(builder, plan, cube_core, part, unit)
        return
    tile_index, tile_unit = divmod(unit, units_per_tile)
    if tile_unit == 0 and tile_index >= STAGING_SLOTS:
        cross_core_wait_flag(builder, _FREE_FLAG)
    emit_cube_unit(builder, plan.matmul, core, unit, plan.epilogue)
    if tile_unit == units_per_tile - 1:
        cross_core_set_flag(builder, _PAIR_MODE, FIXP, _READY_FLAG)


_emit_batch = make_batch_emitter(emit_unit)


@jitable
def _emit_vector_tile(
    builder: Builder, plan: GeluPlan, cube_core: int, part: int, tile_index: int
) -> None:
    """Apply GELU to the rows of a tile of `cube_core` that its vector core `part` owns."""
    tasks = plan.matmul.tasks
    task_round, index = divmod(tile_index, tasks.max_tiles_per_task)
    tile = get_tile(tasks, task_round * tasks.cores + cube_core, index)
    cross_core_wait_flag(builder, _READY_FLAG)
    if tile.step_count:
        source, pitch = get_staged_tile(plan.epilogue, tasks, tile, cube_core, tile_index)
        target = plan.matmul.c.address + get_c_offset(tasks, tile)
        first_row, row_count = share(tile.m, plan.vector_cores_per_cube_core, part)
        end_row, chunk_rows = first_row + row_count, plan.chunk_elements // pitch
        for row in range(first_row, end_row, chunk_rows):
            addresses = target + row * tasks.n.length, source + row * pitch
            _emit_chunk(builder, plan, addresses, (min(chunk_rows, end_row - row), tile.n), pitch)
    tile_count = count_core_tasks(get_schedule(plan.matmul), cube_core) * tasks.max_tiles_per_task
    if tile_index + STAGING_SLOTS < tile_count:
        cross_core_set_flag(builder, _PAIR_MODE, MTE2, _FREE_FLAG)


@jitable
def _emit_chunk(
    builder: Builder, plan: GeluPlan, addresses: tuple[int, int], shape: tuple[int, int], pitch: int
) -> None:
    """Compute `shape` (rows, columns) at `addresses` (C, staging). UB has the staging's `pitch`."""
    (target, source), (rows, columns) = addresses, shape
    sums = alloc_tensor(builder, plan.sums)
    if columns == pitch:
        data_copy(builder, sums, source, rows * pitch)
    else:
        data_copy(builder, sums, source, columns, rows, pitch, pitch)
    hand_over(builder, plan.sums, sums)
    results = alloc_tensor(builder, plan.results)
    emit_gelu(builder, sums if plan.requires_cast else results, sums, plan.scratch, rows * pitch)
    if plan.requires_cast:
        cast(builder, results, sums, rows * pitch)
    free_tensor(builder, plan.sums, sums)
    hand_over(builder, plan.results, results)
    data_copy(builder, target, results, columns, rows, pitch, plan.matmul.tasks.n.length)
    free_tensor(builder, plan.results, results)
