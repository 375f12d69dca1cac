"""The cost model of a cube core's pipeline: GM -> L1 -> L0 -> cube -> Fixpipe -> GM.

`cube_cycles` and `min_load_cycles` are lower bounds. All other results are estimates, whose error
the surrogate corrects during a search.
"""

import numpy as np

from cubesim.platforms.dtypes import (
    ACCUMULATOR_BYTES,
    FRACTAL_BYTES,
    FRACTAL_LINES,
    get_block_elements,
)
from cubesim.platforms.isa_limits import requires_mmad_barrier
from cubesim.platforms.platform import Platform
from cubesim.tiling.search.columns import Column, ColumnLike, get_alignment, round_up_columns
from cubesim.tiling.search.cost_model.coefficients import CostCoefficients
from cubesim.tiling.search.cost_model.copy_stalls import CopyStallModel
from cubesim.tiling.search.cost_model.workload import (
    EPSILON,
    FLAGS_PER_SLOT_USE,
    KIB,
    CostTotals,
    KLoopCost,
    OperandPair,
    OperandStream,
    TileWorkload,
    TransferCost,
)

_FILL_INSTRUCTIONS = 2  # the fill and its barrier
_MAX_FAST_GATHER_STRIDE = 8  # img2col has a fast path for power-of-two strides up to this


class PipelineModel:
    """Estimates the cycles of copies, K loops and tiles for one platform and input dtype."""

    def __init__(
        self, platform: Platform, coefficients: CostCoefficients, dtype: str, hf32: bool
    ) -> None:
        self.coefficients = coefficients
        self.platform, self.c0 = platform, get_block_elements(dtype)
        self.k_per_cycle = platform.cube_macs_per_cycle(dtype, hf32) // FRACTAL_LINES**2
        self.a_fractal_cycles = FRACTAL_BYTES / platform.l1_to_l0a_bytes_per_cycle
        self.b_fractal_cycles = FRACTAL_BYTES / platform.l1_to_l0b_bytes_per_cycle

    def estimate_k_loop(
        self,
        shape: tuple[Column, Column, Column],
        step_count: Column,
        load_counts: tuple[ColumnLike, ColumnLike],
        img2col_cycles: tuple[ColumnLike, ColumnLike] = (0, 0),
    ) -> KLoopCost:
        """Estimate the cube cycles and load cycles of one K loop.

        Args:
            shape: (m, n, k) of the whole loop in elements, including padding.
            step_count: The number of Mmads.
            load_counts: The number of Load2d and of Load3d (img2col) instructions.
            img2col_cycles: The extra cycles per fractal of A, and per fractal of B.
        """
        platform, (m, n, k) = self.platform, shape
        m_fractals, n_fractals, k_fractals = m / FRACTAL_LINES, n / FRACTAL_LINES, k / self.c0
        a_fractals, b_fractals = m_fractals * k_fractals, n_fractals * k_fractals
        c_fractals = m_fractals * n_fractals
        load_count = np.add(*load_counts)
        min_load_cycles = (
            a_fractals * self.a_fractal_cycles
            + b_fractals * self.b_fractal_cycles
            + load_count * platform.load_overhead_cycles
            + load_counts[1] * platform.img2col_setup_cycles
        )
        overhead_cycles = step_count * platform.mmad_overhead_cycles
        a_gather, b_gather = a_fractals * img2col_cycles[0], b_fractals * img2col_cycles[1]
        return KLoopCost(
            step_count=step_count,
            cube_cycles=c_fractals * (k / self.k_per_cycle) + overhead_cycles,
            load_cycles=min_load_cycles + a_gather + b_gather,
            min_load_cycles=min_load_cycles,
            load_count=load_count,
            needs_barrier=requires_mmad_barrier(m, n),
        )

    def estimate_gather_cycles(
        self, row_pixels: Column, stride: int, total_pixels: ColumnLike
    ) -> Column:
        """Estimate the mean cycles that img2col adds to the load of one fractal.

        The loads cover `total_pixels` pixels from the start of an image row. A fractal costs more
        for every row boundary inside it.
        """
        max_cycles = self.platform.img2col_gather_cycles
        has_fast_path = stride <= _MAX_FAST_GATHER_STRIDE and stride.bit_count() == 1
        stride_cycles = stride * self.platform.img2col_span_cycles if has_fast_path else max_cycles
        aligned_fraction = np.minimum(get_alignment(row_pixels) / FRACTAL_LINES, 1)
        boundaries_per_pixel = np.maximum(1 / row_pixels - 1 / total_pixels, 0)
        boundaries = (1 - aligned_fraction) * boundaries_per_pixel * FRACTAL_LINES
        boundary_cycles = boundaries + np.minimum(boundaries, 1)
        fractal_cycles = np.minimum(stride_cycles + boundary_cycles, max_cycles)
        extra_cycles: Column = np.maximum(fractal_cycles - self.a_fractal_cycles, 0)
        return extra_cycles

    def estimate_transfer(
        self,
        blocks: tuple[ColumnLike, ColumnLike, ColumnLike],
        instructions: ColumnLike,
        bytes_per_cycle: float,
    ) -> TransferCost:
        """Estimate a strided copy's cycles: the maximum of its bandwidth, request and issue limits.

        Args:
            blocks: The count of contiguous blocks, the bytes per block, and the alignment of the
                blocks' addresses in bytes.
            instructions: The number of copy instructions.
            bytes_per_cycle: The bandwidth of the core's port.
        """
        platform, (block_count, block_bytes, alignment_bytes) = self.platform, blocks

        def count_touched_bytes(unit_bytes: int) -> Column:
            """Return the expected bytes of all aligned units that the blocks overlap."""
            alignment = np.minimum(alignment_bytes, unit_bytes)
            per_block: Column = round_up_columns(block_bytes, alignment) + (unit_bytes - alignment)
            return block_count * per_block

        size_bytes, line_bytes = count_touched_bytes(platform.burst_bytes), platform.l2_line_bytes
        request_cycles = count_touched_bytes(line_bytes) * (platform.request_cycles / line_bytes)
        cycles = np.maximum(size_bytes / bytes_per_cycle, request_cycles)
        cycles = np.maximum(cycles, instructions * platform.copy_min_cycles)
        line_count = count_touched_bytes(line_bytes) / line_bytes
        unused_lines = np.minimum(line_count - size_bytes / line_bytes, line_count - block_count)
        scatter_cycles = (
            block_count * platform.miss_block_cycles
            + np.maximum(unused_lines, 0) * platform.miss_partial_line_cycles
        )
        return TransferCost(size_bytes, cycles, instructions, scatter_cycles)

    def estimate_fixpipe(
        self,
        blocks: tuple[ColumnLike, ColumnLike, ColumnLike],
        instructions: ColumnLike,
        elements: Column,
    ) -> TransferCost:
        """Estimate a Fixpipe's cycles: the slower of the copy and the L0C read of `elements`."""
        copy = self.estimate_transfer(blocks, instructions, self.platform.fixpipe_bytes_per_cycle)
        read_cycles = elements * (ACCUMULATOR_BYTES / self.platform.l0c_bytes_per_cycle)
        return copy._replace(cycles=np.maximum(copy.cycles, read_cycles))

    def add_fill_cost(self, chunk: TransferCost, slot_bytes: Column) -> TransferCost:
        """Return `chunk` plus the cost of zeroing its L1 slot first."""
        cycles = chunk.cycles + slot_bytes / self.platform.fill_bytes_per_cycle
        return chunk._replace(cycles=cycles, instructions=chunk.instructions + _FILL_INSTRUCTIONS)

    def estimate_tile(self, tile: TileWorkload) -> tuple[CostTotals, Column]:
        """Estimate a tile's steady-state cost, and the cycles to fill and drain the pipeline."""
        platform, k_loop, write = self.platform, tile.k_loop, tile.write
        first, second = tile.streams
        chunk_counts = (
            first.copy_fraction * first.chunk_count,
            second.copy_fraction * second.chunk_count,
        )

        def sum_over_chunks(first_value: ColumnLike, second_value: ColumnLike) -> Column:
            return chunk_counts[0] * first_value + chunk_counts[1] * second_value

        flag_count = FLAGS_PER_SLOT_USE * (k_loop.step_count + (chunk_counts[0] + chunk_counts[1]))
        copy_count = sum_over_chunks(first.chunk.instructions, second.chunk.instructions)
        work_count = k_loop.load_count + k_loop.step_count + copy_count
        issue_cycles = work_count * platform.issue_cycles + flag_count * platform.flag_issue_cycles
        step_period = self._estimate_step_period(tile)
        stall_free_cycles = np.maximum(step_period * k_loop.step_count, issue_cycles)

        # L2 misses occur in bursts, so interpolate between an all-hit and an all-miss K loop.
        miss_rate = np.maximum(np.maximum(first.miss_rate, second.miss_rate), EPSILON)
        hit_cycles = first.chunk.cycles, second.chunk.cycles
        penalties = self._estimate_miss_penalties(tile, chunk_counts)
        miss_cycles = (
            hit_cycles[0] + penalties[0] / miss_rate,
            hit_cycles[1] + penalties[1] / miss_rate,
        )
        stalls = CopyStallModel(
            platform, self.coefficients, tile, chunk_counts, step_period, stall_free_cycles
        )
        warm_cycles, warm_stall = stalls.estimate_loop(hit_cycles, platform.l2_latency_cycles)
        cold_cycles, cold_stall = stalls.estimate_loop(miss_cycles, platform.scattered_miss_cycles)
        loop_cycles = warm_cycles + (cold_cycles - warm_cycles) * miss_rate
        initial_stall = warm_stall + (cold_stall - warm_stall) * miss_rate

        loop_count = tile.k_loop_count
        loop_instructions = work_count + flag_count + k_loop.needs_barrier * k_loop.step_count
        totals = CostTotals(
            cycles=self._add_write_stall(
                tile, loop_cycles * loop_count, initial_stall, step_period
            ),
            cube_cycles=k_loop.cube_cycles * loop_count,
            min_load_cycles=k_loop.min_load_cycles * loop_count,
            copy_cycles=sum_over_chunks(*hit_cycles) * loop_count,
            exposed_cycles=(cold_cycles - stall_free_cycles) * loop_count,
            write_cycles=write.cycles,
            read_bytes=sum_over_chunks(first.chunk.size_bytes, second.chunk.size_bytes)
            * loop_count,
            written_bytes=write.size_bytes,
            instructions=loop_instructions * loop_count + (write.instructions + FLAGS_PER_SLOT_USE),
        )
        fill_drain_cycles = (
            self._estimate_fill_and_drain(tile) - initial_stall * self.coefficients.startup_overlap
        )
        return totals, np.maximum(fill_drain_cycles, 0)

    def _estimate_step_period(self, tile: TileWorkload) -> Column:
        """Estimate the cycles between two steps: cube-bound, load-bound or L0-latency-bound."""
        platform, k_loop = self.platform, tile.k_loop
        cube, load = k_loop.cube_cycles / k_loop.step_count, k_loop.load_cycles / k_loop.step_count
        round_trip = cube + load + (platform.mmad_latency_cycles + platform.load_latency_cycles)
        period = np.maximum(cube + k_loop.needs_barrier * platform.mmad_latency_cycles, load)
        return np.maximum(period, round_trip / tile.l0_slots)

    def _add_write_stall(
        self, tile: TileWorkload, loop_cycles: Column, initial_stall: Column, step_period: Column
    ) -> Column:
        """Return a tile's cycles: `loop_cycles` plus the stall until Fixpipe frees an L0C slot."""
        write_cycles, mmad_cycles = (
            tile.write.cycles,
            tile.k_loop.cube_cycles / tile.k_loop.step_count,
        )
        latency = self.platform.mmad_latency_cycles + self.platform.write_latency_cycles
        release_delay = np.where(
            tile.unit_flag, -self.coefficients.unit_flag_overlap_steps * mmad_cycles, latency
        )
        held_cycles = np.maximum(write_cycles + release_delay, 0)
        stall = np.maximum(held_cycles - initial_stall - (step_period - mmad_cycles), 0)
        double_buffered = np.maximum(loop_cycles, (loop_cycles + held_cycles) / 2)
        cycles = np.where(tile.l0c_slots > 1, double_buffered, loop_cycles + stall)
        return np.maximum(
            np.maximum(cycles, write_cycles), loop_cycles + self._estimate_queue_stall(tile)
        )

    def _estimate_queue_stall(self, tile: TileWorkload) -> Column:
        """Estimate the stall if a tile's Fixpipes overflow their queue.

        The scalar unit then blocks, so it issues the next tile's first copies late.
        """
        platform, write = self.platform, tile.write
        queued_cycles = write.cycles * np.minimum(platform.queue_depth / write.instructions, 1)
        first, second = (stream.chunk.cycles * stream.copy_fraction for stream in tile.streams)
        restart_stall = np.maximum(first + second + platform.l2_latency_cycles - queued_cycles, 0)
        overflows_queue = np.greater(write.instructions, platform.queue_depth)
        stall: Column = write.cycles - queued_cycles + overflows_queue * restart_stall
        return stall

    def _estimate_miss_penalties(
        self, tile: TileWorkload, chunk_counts: OperandPair
    ) -> OperandPair:
        """Estimate the mean cycles that L2 misses add to one chunk of both operands.

        Cores that share both operands fetch different ones concurrently, which overlaps misses.
        """
        first, second = (
            self._estimate_chunk_miss(stream, tile.cores) * stream.miss_rate
            for stream in tile.streams
        )
        totals = chunk_counts[0] * first, chunk_counts[1] * second
        shared_fraction = 1 - 1 / np.minimum(*(stream.sharing_cores for stream in tile.streams))
        overlap = self.coefficients.miss_overlap * shared_fraction * np.minimum(*totals)
        exposed_fraction = 1 - overlap / (totals[0] + totals[1] + EPSILON)
        return first * exposed_fraction, second * exposed_fraction

    def _estimate_chunk_miss(self, stream: OperandStream, cores: Column) -> Column:
        """Estimate the extra cycles of a chunk whose bytes all miss L2."""
        platform, sharing_cores = self.platform, stream.sharing_cores
        gm_cycles_per_byte = (
            self.coefficients.gm_contention * cores / platform.gm_bytes_per_cycle / sharing_cores
        )
        chunk = stream.chunk
        cycles = chunk.size_bytes * (platform.miss_cycles_per_kib / KIB) + chunk.scatter_cycles
        cycles = cycles / sharing_cores**self.coefficients.sharing_exponent
        return np.maximum(cycles, chunk.size_bytes * gm_cycles_per_byte)

    def _estimate_fill_and_drain(self, tile: TileWorkload) -> Column:
        """Estimate the cycles before a core's first Mmad plus those after its last."""
        platform, k_loop, write = self.platform, tile.k_loop, tile.write
        cycles_per_byte = (
            self.coefficients.startup_queueing * tile.cores / platform.l2_bytes_per_cycle
        )
        first_copy: Column
        first_copy, second_copy = (
            np.maximum(stream.chunk.cycles, stream.chunk.size_bytes * cycles_per_byte)
            for stream in tile.streams
        )
        first_step: Column = np.minimum(k_loop.load_cycles, k_loop.cube_cycles) / k_loop.step_count
        overlap = tile.unit_flag * np.minimum(k_loop.cube_cycles / k_loop.step_count, write.cycles)
        drain = np.where(tile.l0c_slots > 1, write.cycles - overlap, overlap)
        return first_copy + second_copy + platform.scattered_miss_cycles + first_step + drain
