"""The work of a matmul's tilings, described to the analytical cost model."""

from typing import Literal

import numpy as np

from cubesim.platforms.dtypes import (
    ACCUMULATOR_BYTES,
    BLOCK_BYTES,
    FRACTAL_BYTES,
    FRACTAL_LINES,
    get_element_bytes,
)
from cubesim.platforms.isa_limits import MAX_ND2NZ_PITCH, requires_mmad_barrier
from cubesim.tiling.cube.tiling import count_l0_slots
from cubesim.tiling.matmul.choices import M_OUTER, MatmulChoices
from cubesim.tiling.matmul.storage import CopyMethod, choose_copy_dtype, choose_copy_method
from cubesim.tiling.search.columns import (
    Column,
    Mask,
    TilingTable,
    ceil_div_columns,
    compute_p_norm,
    get_alignment,
    is_divisor,
    round_up_columns,
)
from cubesim.tiling.search.cost_model.workload import (
    CostPrediction,
    OperandStream,
    TileWorkload,
    TransferCost,
)
from cubesim.tiling.vector_steps import (
    GELU_INSTRUCTIONS,
    VectorStep,
    compute_element_cycles,
    list_cast_steps,
)

type _OperandName = Literal["a", "b"]


class MatmulSpace(MatmulChoices):
    """The tilings of one matmul."""

    def predict_cost(self, tilings: TilingTable) -> CostPrediction:
        """Predict the cycles as if all tasks were full and had equal tiles."""
        problem, cores = self.problem, self.context.cores
        task_m, task_n, k = self.get_task_shape(tilings)
        m_tiles = ceil_div_columns(task_m, tilings.base_m)
        n_tiles = ceil_div_columns(task_n, tilings.base_n)
        m = round_up_columns(task_m, FRACTAL_LINES) / m_tiles
        n = round_up_columns(task_n, FRACTAL_LINES) / n_tiles
        slice_count = ceil_div_columns(problem.k, k)
        task_count = ceil_div_columns(problem.m, task_m) * ceil_div_columns(problem.n, task_n)
        task_count = problem.matrix_count * task_count * slice_count
        step_count = ceil_div_columns(k, tilings.base_k)
        load3d_count = 1 + problem.b_storage.rows_are_k
        load_counts = step_count * (2 - load3d_count), step_count * load3d_count
        padded_shape = m, n, round_up_columns(k, self.c0)
        k_loop = self.pipeline.estimate_k_loop(padded_shape, step_count, load_counts)
        mmad_shape = np.minimum(tilings.base_m, task_m), np.minimum(tilings.base_n, task_n)
        tile = TileWorkload(
            k_loop=k_loop._replace(needs_barrier=requires_mmad_barrier(*mmad_shape)),
            streams=(
                self._make_stream(tilings, "a", (m, k), n_tiles, ceil_div_columns(problem.n, n)),
                self._make_stream(tilings, "b", (n, k), m_tiles, ceil_div_columns(problem.m, m)),
            ),
            k_loop_count=1,
            write=self._estimate_write(tilings, (m, n), task_n, slice_count > 1),
            l0_slots=count_l0_slots(tilings),
            l0c_slots=tilings.cl0_buffers,
            unit_flag=tilings.unit_flag,
            cores=np.minimum(task_count, cores),
            prefetches=tilings.prefetch > 0,
        )
        core_tasks = ceil_div_columns(np.maximum(task_count - np.arange(cores)[:, None], 0), cores)
        core_tiles = (core_tasks * m_tiles * n_tiles)[None, None, None]  # all of one task class
        c_bytes = problem.matrix_count * problem.m * problem.n * get_element_bytes(problem.c_dtype)
        zeroing = self.estimate_zeroing_cycles(
            c_bytes, self.platform.fixpipe_bytes_per_cycle, tile.cores
        )
        is_exact = is_divisor(task_m, problem.m) & is_divisor(task_n, problem.n)
        is_exact &= is_divisor(k, problem.k)
        costs, fill_drain_cycles = self.pipeline.estimate_tile(tile)
        # The load count is an estimate, so the load time is not a lower bound.
        costs = costs._replace(min_load_cycles=np.zeros_like(m))
        if problem.activation == "gelu":  # a third pipeline stage, on the paired vector cores
            gelu_cycles = self._estimate_gelu_cycles(m, n)
            costs = costs._replace(cycles=compute_p_norm(costs.cycles, gelu_cycles))
            fill_drain_cycles = fill_drain_cycles + np.minimum(costs.cycles, gelu_cycles)
        zeroing_cycles = np.where(slice_count > 1, zeroing, 0)
        return self.combine_task_costs(
            core_tiles, costs, fill_drain_cycles, zeroing_cycles, is_exact, tile.cores
        )

    def _estimate_gelu_cycles(self, m: Column, n: Column) -> Column:
        """Estimate the cycles in which the paired vector cores process an `m` x `n` tile."""
        platform, c_dtype = self.platform, self.problem.c_dtype
        steps = [VectorStep(name, "float32", "float32") for name in GELU_INSTRUCTIONS.split()]
        steps += list_cast_steps("float32", c_dtype)
        element_count = np.ceil(m / platform.vector_cores_per_cube_core) * n
        vector_cycles = element_count * compute_element_cycles(steps, platform)
        vector_cycles += len(steps) * platform.vector_overhead_cycles
        read_cycles = element_count * ACCUMULATOR_BYTES / platform.gm_to_ub_bytes_per_cycle
        return np.maximum(vector_cycles, read_cycles) + platform.l2_latency_cycles

    def _make_stream(
        self,
        tilings: TilingTable,
        operand: _OperandName,
        shape: tuple[Column, Column],
        task_uses: Column,
        total_uses: Column,
    ) -> OperandStream:
        """Describe the copies of a tile's part of `operand`, whose `shape` is (m or n, k).

        `task_uses` tiles of one task read the same part, and `total_uses` tiles of all tasks.
        """
        extent, k = shape
        step_count = ceil_div_columns(k, tilings.base_k)
        chunk_count = ceil_div_columns(step_count, getattr(tilings, f"step_k{operand}"))
        is_resident = (tilings.resident > 0) & ((tilings.order == M_OUTER) == (operand == "a"))
        copy_fraction = np.where(is_resident, 1 / task_uses, 1)
        chunk = self._estimate_copy(tilings, operand, extent, k / chunk_count)
        slots = getattr(tilings, f"{operand}l1_buffers")
        reuse = self.estimate_reuse(task_uses * copy_fraction, total_uses * copy_fraction)
        return OperandStream(chunk, chunk_count, copy_fraction, slots, 0, *reuse)

    def _estimate_write(
        self, tilings: TilingTable, shape: tuple[Column, Column], task_n: Column, is_atomic: Mask
    ) -> TransferCost:
        """Estimate the Fixpipe of one tile, whose `shape` is (m, n)."""
        (m, n), element_bytes = shape, get_element_bytes(self.problem.c_dtype)
        if self.problem.activation == "gelu":  # to a dense float32 staging slot
            return self.pipeline.estimate_fixpipe(
                (m, n * ACCUMULATOR_BYTES, get_alignment(tilings.base_n) * ACCUMULATOR_BYTES),
                1,
                m * n,
            )
        alignment = np.minimum(get_alignment(tilings.base_n), get_alignment(task_n))
        alignment = np.minimum(alignment, get_alignment(self.problem.n))
        cost = self.pipeline.estimate_fixpipe(
            (m, n * element_bytes, alignment * element_bytes), 1, m * n
        )
        traffic_factor = np.where(is_atomic, self.platform.atomic_traffic_factor, 1)
        return cost._replace(size_bytes=cost.size_bytes * traffic_factor)

    def _estimate_copy(
        self, tilings: TilingTable, operand: _OperandName, extent: Column, k: Column
    ) -> TransferCost:
        """Estimate the copy of one chunk: `extent` rows of A or columns of B, by `k`."""
        problem, platform, is_a = self.problem, self.platform, operand == "a"
        storage = problem.a_storage if is_a else problem.b_storage
        extent = np.minimum(extent, problem.m if is_a else problem.n)
        rows, columns = (k, extent) if storage.rows_are_k else (extent, k)
        method = choose_copy_method(storage, problem.dtype, platform)
        strip_count, rate = ceil_div_columns(columns, self.c0), platform.gm_to_l1_bytes_per_cycle
        if method == CopyMethod.NZ:
            blocks = strip_count, rows * BLOCK_BYTES, FRACTAL_BYTES
            return self.pipeline.estimate_transfer(blocks, 1, rate)
        if method == CopyMethod.STRIPS:
            row_blocks = strip_count * rows, BLOCK_BYTES, BLOCK_BYTES
            return self.pipeline.estimate_transfer(row_blocks, strip_count, rate)
        chunk_k = getattr(tilings, f"step_k{operand}") * tilings.base_k
        base_extent = tilings.base_m if is_a else tilings.base_n
        column_step = base_extent if storage.rows_are_k else chunk_k
        alignment = np.where(column_step < storage.pitch, get_alignment(column_step), np.inf)
        alignment_bytes = np.minimum(alignment, get_alignment(storage.pitch)) * self.element_bytes
        rate = platform.nd2nz_bytes_per_cycle
        if storage.pitch % self.c0:
            rate = min(rate, platform.unaligned_nd2nz_bytes_per_cycle)
        copy_dtype = choose_copy_dtype(storage, problem.dtype, platform)
        copy_pitch = storage.pitch * self.element_bytes // get_element_bytes(copy_dtype)
        copy_count = rows if copy_pitch > MAX_ND2NZ_PITCH else 1
        cost = self.pipeline.estimate_transfer(
            (rows, columns * self.element_bytes, alignment_bytes), copy_count, rate
        )
        conversion_cycles = cost.size_bytes / rate + rows * platform.nd2nz_row_cycles
        return cost._replace(cycles=np.maximum(cost.cycles, conversion_cycles))
