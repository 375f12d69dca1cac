"""The analytical cost model of wgrad, whose tiles are output channels by input channels x taps.

A tile runs one K loop over the pixels of its task. K consists of segments of contiguous pixels: one
per plane, or one per row with `split_w`. Counts are means over tiles, so they can be fractional.
"""

from typing import NamedTuple

import numpy as np

from cubesim.platforms.dtypes import ACCUMULATOR_BYTES, BLOCK_BYTES, FRACTAL_LINES
from cubesim.tiling.conv.problem import Convolution
from cubesim.tiling.conv.search_space.base import (
    MAX_STACK_COPIES,
    ReadCounts,
    get_slot_conflict_rate,
)
from cubesim.tiling.conv.search_space.task_distribution import TaskGrid, TaskOrder
from cubesim.tiling.conv.search_space.wgrad_choices import WgradChoices, WgradTaskSize
from cubesim.tiling.conv.unfolding import get_input_extent, get_window_shape
from cubesim.tiling.conv.windows import count_spanned_channel_blocks
from cubesim.tiling.cube.tiling import count_l0_slots
from cubesim.tiling.search.columns import (
    Column,
    Mask,
    TilingTable,
    ceil_div_columns,
    floor_div_columns,
    get_tail_length,
    is_divisor,
    round_up_columns,
    stack_columns,
)
from cubesim.tiling.search.cost_model.workload import (
    CostPrediction,
    CostTotals,
    KLoopCost,
    OperandStream,
    TileWorkload,
    TransferCost,
)
from cubesim.tiling.search.space import SearchContext

# Indices into `WgradSpace.task_orders`.
_DEPTH_UNFOLDED, _DEPTH_FOLDED_TRIMMED, _DEPTH_FOLDED_PADDED = range(3)


class _TaskCounts(NamedTuple):
    """The number of tasks along every axis."""

    m: Column
    channel_blocks: Column
    pass_count: Column
    depth_taps: Column  # 1 with `fold_depth`
    row_count: Column
    plane_count: Column
    group_count: int

    @property
    def output_regions(self) -> Column:
        """The disjoint regions of the gradient that tasks write."""
        return self.m * self.channel_blocks * self.pass_count * self.depth_taps * self.group_count

    @property
    def k_splits(self) -> Column:
        """The tasks that add to each region."""
        return self.row_count * self.plane_count


class _OperandChunks(NamedTuple):
    """The chunks of grad_output (along M) or of the input (along N) within a task."""

    tiles: Column  # along the operand's axis
    tile_group_count: Column  # groups of `step_m` or `step_n` tiles that share a chunk
    per_segment: Column
    per_k_loop: Column
    mean_pixels: Column  # per chunk
    slot_count: Column  # in L1


class WgradSpace(WgradChoices):
    """The search space of `Conv3dBackpropFilter`."""

    def __init__(self, problem: Convolution, context: SearchContext, **fixed_fields: bool) -> None:
        super().__init__(problem, context, **fixed_fields)
        _, is_in_bounds = self.map_depth_taps()
        self.has_depth_padding = not is_in_bounds.all()
        # With `fold_depth`, only a single-plane task can trim the taps that read depth padding.
        trimmed_weights = is_in_bounds.mean(axis=1, keepdims=True)
        self.task_orders = [
            TaskOrder(weights, self.batch, self.geometry.channels.groups, context.cores)
            for weights in (is_in_bounds, trimmed_weights, np.ones_like(trimmed_weights))
        ]

    def predict_cost(self, tilings: TilingTable) -> CostPrediction:
        """Cost the tasks as [rows are last, M is last, N is last, tiling], and sum over cores."""
        size, n_blocks = self.get_task_size(tilings), self.count_n_blocks(tilings)
        counts = self._count_tasks(tilings, size)
        class_sizes = WgradTaskSize(
            m=_stack_full_and_tail(self.m, size.m)[:, None],
            block_count=_stack_full_and_tail(n_blocks, size.block_count),
            row_count=_stack_full_and_tail(self.height.positions, size.row_count)[:, None, None],
        )
        tile, tile_count = self._estimate_mean_tile(tilings, class_sizes, counts)
        tile_totals, fill_drain_cycles = self.pipeline.estimate_tile(tile)
        planes = np.minimum(tilings.task_planes, self.plane_count)
        plane_totals = CostTotals._make(cost * (tile_count / planes) for cost in tile_totals)

        folded_mode = np.where(planes > 1, _DEPTH_FOLDED_PADDED, _DEPTH_FOLDED_TRIMMED)
        depth_mode = np.where(tilings.fold_depth, folded_mode, _DEPTH_UNFOLDED)
        is_trimmed = (depth_mode == _DEPTH_FOLDED_TRIMMED) & self.has_depth_padding
        return self.combine_task_costs(
            self._compute_core_weights(tilings, counts, planes, depth_mode),
            plane_totals,
            fill_drain_cycles[0, 0, 0] + self._estimate_collision_cycles(counts, tile),
            np.where(self._uses_atomic_add(tilings), self._estimate_zeroing_cycles(tile.cores), 0),
            self.has_uniform_tasks(self.get_filter_pass(tilings)) & ~is_trimmed,
            tile.cores,
        )

    def _count_tasks(self, tilings: TilingTable, size: WgradTaskSize) -> _TaskCounts:
        return _TaskCounts(
            m=ceil_div_columns(self.m, size.m),
            channel_blocks=ceil_div_columns(self.count_n_blocks(tilings), size.block_count),
            pass_count=self.count_passes(self.get_filter_pass(tilings)),
            depth_taps=np.where(tilings.fold_depth, 1, self.geometry.depth.taps),
            row_count=ceil_div_columns(self.height.positions, size.row_count),
            plane_count=ceil_div_columns(self.plane_count, tilings.task_planes),
            group_count=self.geometry.channels.groups,
        )

    def _compute_core_weights(
        self, tilings: TilingTable, counts: _TaskCounts, planes: Column, depth_mode: Column
    ) -> Column:
        """Count the planes to process as [rows are last, M is last, N is last, core, tiling]."""
        # With entire planes and one accumulator, M replaces the rows as the outer axis.
        is_m_outer = (counts.row_count == 1) & (tilings.cl0_buffers == 1)
        grid = stack_columns(
            *TaskGrid(
                outer=np.where(is_m_outer, counts.m, counts.row_count),
                middle=np.where(is_m_outer, 1, counts.m),
                inner=counts.channel_blocks,
                task_planes=planes,
                pass_count=counts.pass_count,
            )
        )
        weights = np.zeros((2, 2, 2, self.context.cores, len(planes)))
        for mode, task_order in enumerate(self.task_orders):
            if (mask := depth_mode == mode).any():
                weights[..., mask] = task_order.sum_core_weights(TaskGrid(*grid[:, mask]))
        return np.where(is_m_outer, weights.swapaxes(0, 1), weights)

    def _uses_atomic_add(self, tilings: TilingTable) -> Mask:
        """Return whether tiles are partial sums, which are added to a zeroed gradient."""
        has_all_planes = tilings.task_planes >= self.max_task_planes
        return ~has_all_planes | (self.get_task_rows(tilings) < self.height.positions)

    def _estimate_zeroing_cycles(self, core_count: Column) -> Column:
        """Estimate the cycles to zero the padded gradient before the first task."""
        geometry = self.geometry
        group_elements = self.m * self.input_blocks * self.c0 * self.taps * geometry.depth.taps
        size_bytes = group_elements * geometry.channels.groups * ACCUMULATOR_BYTES
        platform, rate = self.platform, self.platform.l1_to_gm_bytes_per_cycle
        if "L1->GM" not in platform.data_paths:
            rate = min(platform.fixpipe_bytes_per_cycle, platform.l0c_bytes_per_cycle)
        return self.estimate_zeroing_cycles(size_bytes, rate, core_count)

    def _estimate_collision_cycles(self, counts: _TaskCounts, tile: TileWorkload) -> Column:
        """Estimate the stall cycles from simultaneous atomic adds to the same tile.

        Such adds are serialized. That staggers the cores, so the cost is paid once.
        """
        regions = counts.output_regions
        tasks_per_core = regions * counts.k_splits / tile.cores
        # Cores collide if their task ranges start at the same region.
        start_spacing = np.gcd(tasks_per_core.astype(int), regions.astype(int))
        start_spacing = np.where(is_divisor(1, tasks_per_core), start_spacing, 1)
        colliding_cores = np.minimum(tile.cores * start_spacing / regions, counts.k_splits)
        exposed_fraction = self.context.coefficients.exposed_collision_fraction
        exposed_adds: Column = exposed_fraction * np.maximum(colliding_cores - 1, 0)
        tile_kib: Column = tile.write.size_bytes[0, 0] / 1024
        return exposed_adds * tile_kib * self.platform.collision_cycles_per_kib

    def _estimate_mean_tile(
        self, tilings: TilingTable, size: WgradTaskSize, counts: _TaskCounts
    ) -> tuple[TileWorkload, Column]:
        """Describe the mean tile of a task of `size`, and count the task's tiles."""
        task_n = size.block_count * (self.taps / counts.pass_count * self.c0)
        m_tiles = ceil_div_columns(size.m, tilings.base_m)
        n_tiles = ceil_div_columns(task_n, tilings.base_n)
        m, n, tile_count = size.m / m_tiles, task_n / n_tiles, m_tiles * n_tiles
        planes = np.minimum(tilings.task_planes, self.plane_count)
        segments = np.where(tilings.split_w, size.row_count, 1) * planes
        segment_pixels = self.count_segment_pixels(tilings, size.row_count)

        def split_into_chunks(
            tiles: Column, chunk_tiles: Column, chunk_steps: Column, slots: Column
        ) -> _OperandChunks:
            count = ceil_div_columns(segment_pixels, chunk_steps * tilings.base_k)
            tile_groups, pixels = ceil_div_columns(tiles, chunk_tiles), segment_pixels / count
            return _OperandChunks(tiles, tile_groups, count, segments * count, pixels, slots)

        a = split_into_chunks(m_tiles, tilings.step_m, tilings.step_ka, tilings.al1_buffers)
        b = split_into_chunks(n_tiles, tilings.step_n, tilings.step_kb, tilings.bl1_buffers)
        tasks_per_core, cores = self.distribute_tasks(counts.output_regions * counts.k_splits)
        a_tasks, b_tasks = self._count_reading_tasks(counts, tasks_per_core)
        a_copy = self._estimate_grad_output_copy(tilings, a, size.m)
        b_copy, copied_blocks = self._estimate_input_copy(tilings, b, size)
        a_reads = _scale_reads(a_tasks, tile_count / a.tile_group_count)
        b_reads = _scale_reads(b_tasks, tile_count * copied_blocks / size.block_count)
        is_n_outer = tilings.order == 0
        tile = TileWorkload(
            self._estimate_k_loop(tilings, (m, n), segments, segment_pixels),
            (
                self._estimate_stream(
                    tilings, b_copy, b, np.where(is_n_outer, m_tiles, 1), b_reads
                ),
                self._estimate_stream(
                    tilings, a_copy, a, np.where(is_n_outer, 1, n_tiles), a_reads
                ),
            ),
            1,
            self._estimate_write(tilings, m, n),
            count_l0_slots(tilings),
            tilings.cl0_buffers,
            tilings.unit_flag,
            cores,
        )
        return tile, tile_count

    def _estimate_k_loop(
        self,
        tilings: TilingTable,
        tile_shape: tuple[Column, Column],
        segments: Column,
        pixels: Column,
    ) -> KLoopCost:
        """Estimate the cube cycles and load cycles of a K loop over `segments` x `pixels`."""
        step_count = segments * ceil_div_columns(pixels, tilings.base_k)
        row_pixels = np.where(tilings.split_w, FRACTAL_LINES, self.width.positions)
        img2col_cycles = self.pipeline.estimate_gather_cycles(
            row_pixels, self.width.stride, pixels[0, 0, 0]
        )
        shape = *tile_shape, segments * round_up_columns(pixels, self.c0)
        return self.pipeline.estimate_k_loop(
            shape, step_count, (0, 2 * step_count), (0, img2col_cycles)
        )

    def _estimate_write(self, tilings: TilingTable, m: Column, n: Column) -> TransferCost:
        """Estimate the Fixpipe of an `m` x `n` tile, including the traffic of atomic adds."""
        bursts = n / self.c0, m * (self.c0 * ACCUMULATOR_BYTES), self.platform.l2_line_bytes
        write = self.pipeline.estimate_fixpipe(bursts, 1, m * n)
        factor = np.where(self._uses_atomic_add(tilings), self.platform.atomic_traffic_factor, 1)
        return write._replace(size_bytes=write.size_bytes * factor)

    def _estimate_stream(
        self,
        tilings: TilingTable,
        copy: TransferCost,
        chunks: _OperandChunks,
        inner_tiles: Column,
        max_reads: ReadCounts,
    ) -> OperandStream:
        """Estimate the frequency and L2 reuse of an operand's copies to L1.

        If its slots hold all of K, the operand stays in L1 for a tile group, and for the
        `inner_tiles` of the other axis. `max_reads` applies if every tile copies it.
        """
        count, slots = chunks.per_k_loop, chunks.slot_count
        copy_fraction = np.where(
            count <= slots, chunks.tile_group_count / (chunks.tiles * inner_tiles), 1
        )
        copying_tiles = copy_fraction * chunks.tiles * inner_tiles
        parity_flips = 2 * floor_div_columns(chunks.tile_group_count, 2) / copying_tiles
        conflict_rate = get_slot_conflict_rate(tilings, count, slots) * np.maximum(
            1 - parity_flips, 0
        )
        reuse = self.estimate_reuse(*_scale_reads(max_reads, copy_fraction))
        return OperandStream(copy, count, copy_fraction, slots, conflict_rate, *reuse)

    def _count_reading_tasks(
        self, counts: _TaskCounts, tasks_per_core: Column
    ) -> tuple[ReadCounts, ReadCounts]:
        """Count the tasks that read each byte of grad_output, and each byte of the input."""
        depth, n_tasks = self.geometry.depth, counts.channel_blocks * counts.pass_count
        reads_per_plane = max(depth.taps / depth.stride, 1)
        grad_output_tasks = ReadCounts(
            per_core=np.maximum(np.minimum(tasks_per_core, n_tasks), tasks_per_core / counts.m),
            total=n_tasks * counts.depth_taps,
        )
        passes_per_core = np.minimum(tasks_per_core, counts.pass_count)
        input_tasks = ReadCounts(
            per_core=ceil_div_columns(tasks_per_core, n_tasks) * passes_per_core,
            total=counts.m * reads_per_plane * counts.pass_count,
        )
        return grad_output_tasks, input_tasks

    def _estimate_grad_output_copy(
        self, tilings: TilingTable, chunks: _OperandChunks, task_m: Column
    ) -> TransferCost:
        """Estimate the GM-to-L1 copy of the mean chunk of grad_output."""
        blocks, pixels = task_m / chunks.tile_group_count / self.c0, chunks.mean_pixels
        bytes_per_cycle = self.platform.gm_to_l1_bytes_per_cycle
        if self.is_stacked:
            samples = (pixels - 1) / (self.image.stack.positions * self.width.positions) + 1
            sample_bursts = blocks * samples, pixels / samples * BLOCK_BYTES, BLOCK_BYTES
            copy_count = blocks * np.minimum(samples, MAX_STACK_COPIES)
            return self.pipeline.estimate_transfer(sample_bursts, copy_count, bytes_per_cycle)
        alignment = np.minimum(self.get_pixel_alignment(tilings), self.c0) * BLOCK_BYTES
        return self.pipeline.estimate_transfer(
            (blocks, pixels * BLOCK_BYTES, alignment), 1, bytes_per_cycle
        )

    def _estimate_input_copy(
        self, tilings: TilingTable, chunks: _OperandChunks, size: WgradTaskSize
    ) -> tuple[TransferCost, Column]:
        """Estimate the copy of the mean input chunk, and count its channel blocks.

        The kernel copies worst-case bounds on rows and blocks, which is often more than it reads.
        """
        filter_pass = self.get_filter_pass(tilings)
        output_rows = self._count_chunk_rows(tilings, chunks, size.row_count)
        rows = get_input_extent(self.height, output_rows, filter_pass.row_count)
        _, columns = get_window_shape(self.image, filter_pass, chunks.mean_pixels)

        fractals = np.minimum(tilings.step_n, chunks.tiles) * tilings.base_n / self.c0
        max_blocks = np.minimum(
            count_spanned_channel_blocks(fractals, filter_pass.taps), size.block_count
        )
        full_groups = chunks.tile_group_count - 1
        last_blocks = size.block_count - floor_div_columns(full_groups * fractals, filter_pass.taps)
        blocks = (
            max_blocks * full_groups + np.minimum(max_blocks, last_blocks)
        ) / chunks.tile_group_count
        window = np.minimum(rows, self.height.extent), columns
        return self.estimate_window_copy(tilings, window, blocks), blocks

    def _count_chunk_rows(
        self, tilings: TilingTable, chunks: _OperandChunks, task_rows: Column
    ) -> Column:
        """Count the rows of grad_output that the mean input chunk covers."""
        width, segment_pixels = self.width.positions, chunks.mean_pixels * chunks.per_segment
        pixels = np.minimum(tilings.step_kb * tilings.base_k, segment_pixels)
        straddles_row = np.where(
            pixels > width, ~is_divisor(width, 2 * pixels), ~is_divisor(pixels, width)
        )
        full_chunk_rows = np.minimum(ceil_div_columns(pixels, width) + straddles_row, task_rows)
        mean_rows = full_chunk_rows * (chunks.mean_pixels / pixels)
        return np.maximum(np.where(tilings.split_w, 1, mean_rows), 1)


def _stack_full_and_tail(length: Column | int, task_length: Column) -> Column:
    return stack_columns(task_length, get_tail_length(length, task_length))


def _scale_reads(reads: ReadCounts, factor: Column) -> ReadCounts:
    return ReadCounts(reads.per_core * factor, reads.total * factor)
