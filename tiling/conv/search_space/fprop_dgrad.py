"""The analytical cost model of the forward pass and dgrad, whose tiles are pixels by channels.

A tile runs one K loop per depth tap, filter pass and group of stride phases. Counts are means over
tiles or phases, so they can be fractional.
"""

import math
from typing import NamedTuple

import numpy as np

from cubesim.platforms.dtypes import ACCUMULATOR_BYTES, BLOCK_BYTES, FRACTAL_LINES
from cubesim.tiling.conv.problem import Conv3dBackpropInput, Convolution
from cubesim.tiling.conv.search_space.base import get_slot_conflict_rate
from cubesim.tiling.conv.search_space.fprop_dgrad_choices import FpropDgradChoices
from cubesim.tiling.conv.search_space.task_distribution import TaskGrid, TaskOrder
from cubesim.tiling.conv.tiling import ConvTiling
from cubesim.tiling.conv.unfolding import FilterPass, get_input_extent, get_window_shape
from cubesim.tiling.conv.windows import count_spanned_rows, is_divisor_or_multiple
from cubesim.tiling.cube.search_space import BOOL_CHOICES
from cubesim.tiling.cube.tiling import count_l0_slots
from cubesim.tiling.search.columns import (
    Column,
    ColumnLike,
    Mask,
    TilingTable,
    ceil_div_columns,
    compute_remainder,
    floor_div_columns,
    get_alignment,
    get_tail_length,
    is_divisor,
    round_up_columns,
    stack_columns,
)
from cubesim.tiling.search.cost_model.workload import (
    EPSILON,
    CostPrediction,
    CostTotals,
    KLoopCost,
    OperandStream,
    TileWorkload,
    TransferCost,
)
from cubesim.tiling.search.space import SearchContext, SearchSpace
from cubesim.tiling.search.union_space import UnionSpace


def make_fprop_dgrad_space(
    problem: Convolution, context: SearchContext
) -> SearchSpace[Convolution, ConvTiling]:
    """Build the space over every value of `split_stride` and `fold_batch` that `context` allows."""
    make_space = FpropDgradSpace.make_space
    is_strided = problem.geometry.height.stride * problem.geometry.width.stride > 1
    can_split = isinstance(problem, Conv3dBackpropInput) and is_strided
    if can_split and context.scope != "vendor" and "split_stride" not in context.pins:
        unsplit, split = (make_space(problem, context, split_stride=flag) for flag in BOOL_CHOICES)
        return UnionSpace("split_stride", unsplit, split, split_stride=True)
    fixed_fields = {"split_stride": True} if context.pins.get("split_stride") else {}
    return make_space(problem, context, **fixed_fields)


class _MeanKLoop(NamedTuple):
    """The size of a K loop, averaged over the stride phases."""

    k: Column  # elements
    step_count: Column
    image_chunks: Column
    weight_chunks: Column


class _LoopNest(NamedTuple):
    """The trip counts of the kernel's loops, for a full-size task."""

    filter_pass: FilterPass[Column]
    pass_count: Column
    m_tiles: Column  # per task
    n_tiles: Column
    tile_phases: Column  # stride phases along W per tile
    mmad_phases: Column  # stride phases along W per Mmad
    k_loop_count: Column  # per tile
    k_loop: _MeanKLoop
    n_tasks: Column  # tasks along N, per group
    m_tasks: Column  # tasks along the rows of all planes
    task_count: Column


class FpropDgradSpace(FpropDgradChoices):
    """The search space of `Conv3d` and `Conv3dBackpropInput`.

    Attributes:
        mean_depth_taps: The mean number of depth taps of a result plane that has any.
        reads_per_plane: The mean number of result planes that read a source plane.
        phase_fractions: (tap count, fraction of the stride phases that have it) pairs.
        interleaves_phases: Whether the result is written in strided phases.
        skipped_rows: Trailing rows of grad_input that receive no gradient and are not computed.
    """

    def __init__(self, problem: Convolution, context: SearchContext, **fixed_fields: bool) -> None:
        super().__init__(problem, context, **fixed_fields)
        height, width = self.geometry.height, self.geometry.width
        input_planes, is_in_bounds = self.map_depth_taps()
        if self.is_dgrad:
            depth_taps = np.bincount(input_planes[is_in_bounds], minlength=problem.target.depth)
        else:
            depth_taps = is_in_bounds.sum(axis=1)
        tap_count, computed_planes = int(depth_taps.sum()), int(np.count_nonzero(depth_taps))
        self.mean_depth_taps = max(tap_count / max(computed_planes, 1), 1)
        self.reads_per_plane = max(tap_count / problem.source.depth, 1)
        self.task_order = TaskOrder(depth_taps[:, None], self.batch, 1, context.cores)
        phase_count = self.row_phases * self.column_phases
        self.phase_fractions = [
            (row_taps * column_taps, row_phases * column_phases / phase_count)
            for row_taps, row_phases in self.row_tap_counts.items()
            for column_taps, column_phases in self.column_tap_counts.items()
        ]
        self.interleaves_phases = self.splits_stride and height.stride * width.stride > 1
        rows_read = (
            (height.output - 1) * height.stride - height.pad_before + height.effective_kernel_size
        )
        inserts_zeros = self.is_dgrad and not (self.splits_stride or self.is_stacked)
        self.skipped_rows = max(height.input - rows_read, 0) * inserts_zeros

    def predict_cost(self, tilings: TilingTable) -> CostPrediction:
        """Cost the tiles as [M class, N class, tiling], and sum them over tasks and cores.

        The M classes are a full tile, the tail tile of a full task, and the tail tile of the last
        task. The N classes are the mean tile of a full task and of the last task.
        """
        task_rows, task_n = self.get_task_rows(tilings), self.get_task_n(tilings)
        last_rows = get_tail_length(self.height.positions, task_rows)
        last_rows = last_rows - self.skipped_rows * (self.skipped_rows < last_rows)
        rows = stack_columns(task_rows, last_rows)
        segments = np.where(tilings.split_w, rows, 1)
        segment_pixels = self.count_segment_pixels(tilings, rows)
        m_tiles = segments * ceil_div_columns(segment_pixels, tilings.base_m)
        channels = stack_columns(task_n, get_tail_length(self.n, task_n))
        n_tiles = ceil_div_columns(channels, tilings.base_n)

        full_m = np.minimum(tilings.base_m, segment_pixels[0])
        m = stack_columns(full_m, *get_tail_length(segment_pixels, tilings.base_m))[:, None]
        loops = self._get_loop_nest(tilings, m_tiles[0], n_tiles[0])
        tile = self._estimate_tile(tilings, loops, m, channels / n_tiles)
        tile_totals, fill_drain_cycles = self.pipeline.estimate_tile(tile)

        tiles_per_m = n_tiles * self._count_tiles_per_position(tilings, loops)
        full_tiles = (m_tiles - segments)[:, None] * tiles_per_m
        tail_tiles = segments[:, None] * tiles_per_m
        task_totals = CostTotals._make(
            (full_tiles * cost[:1] + tail_tiles * cost[1:])[:, None]
            for cost in np.broadcast_arrays(*tile_totals)
        )
        groups, keep_weights = self.geometry.channels.groups, tilings.keep_weights > 0
        grid = TaskGrid(
            outer=ceil_div_columns(self.height.positions, task_rows),
            middle=np.where(keep_weights, 1, groups),
            inner=np.where(keep_weights, 1, loops.n_tasks),
            round_count=np.where(keep_weights, groups * loops.n_tasks, 1),
        )
        reload_cycles = keep_weights * self._estimate_weight_reload_cycles(tilings, loops.n_tasks)
        return self.combine_task_costs(
            self.task_order.sum_core_weights(grid),
            task_totals,
            fill_drain_cycles[0, 0] + reload_cycles,
            self._estimate_zeroing_cycles(tile.cores),
            self._has_exact_counts(loops.filter_pass) & ~(keep_weights & (groups > 1)),
            tile.cores,
        )

    def _get_loop_nest(self, tilings: TilingTable, m_tiles: Column, n_tiles: Column) -> _LoopNest:
        filter_pass = self.get_filter_pass(tilings)
        _, max_tile_phases, max_mmad_phases = self.get_tile_phases(tilings)
        pass_count = self.count_passes(filter_pass)
        tile_phases = self.column_phases / ceil_div_columns(self.column_phases, max_tile_phases)
        mmad_phases = np.minimum(max_mmad_phases, tile_phases)
        n_tasks = ceil_div_columns(self.n, self.get_task_n(tilings))
        row_tasks = ceil_div_columns(self.height.positions, self.get_task_rows(tilings))
        m_tasks = row_tasks * (self.batch * self.problem.target.depth)
        return _LoopNest(
            filter_pass=filter_pass,
            pass_count=pass_count,
            m_tiles=m_tiles,
            n_tiles=n_tiles,
            tile_phases=tile_phases,
            mmad_phases=mmad_phases,
            k_loop_count=self.mean_depth_taps * pass_count * tile_phases / mmad_phases,
            k_loop=self._get_mean_k_loop(tilings, filter_pass.taps, pass_count),
            n_tasks=n_tasks,
            m_tasks=m_tasks,
            task_count=m_tasks * n_tasks * self.geometry.channels.groups,
        )

    def _get_mean_k_loop(
        self, tilings: TilingTable, pass_taps: Column, pass_count: Column
    ) -> _MeanKLoop:
        a_chunk_k, b_chunk_k = tilings.step_ka * tilings.base_k, tilings.step_kb * tilings.base_k
        a_blocks = count_spanned_rows(a_chunk_k, pass_taps * self.c0)
        b_blocks = count_spanned_rows(b_chunk_k, pass_taps * self.c0)
        means = np.zeros((len(_MeanKLoop._fields), len(tilings.base_k)))
        for taps, fraction in self.phase_fractions:
            block_k = taps / pass_count * self.c0
            k = self.k_blocks * block_k
            a_k = np.minimum(a_chunk_k, a_blocks * block_k)
            b_k = np.where(tilings.keep_weights, k, np.minimum(b_chunk_k, b_blocks * block_k))
            chunk_k = np.minimum(np.minimum(a_k, b_k), k)  # a step ends at every chunk boundary
            steps = floor_div_columns(k, chunk_k) * ceil_div_columns(chunk_k, tilings.base_k)
            steps += ceil_div_columns(compute_remainder(k, chunk_k), tilings.base_k)
            chunk_counts = ceil_div_columns(k, a_k), ceil_div_columns(k, b_k)
            means += fraction * stack_columns(k, steps, *chunk_counts)
        return _MeanKLoop(*means)

    def _count_tiles_per_position(self, tilings: TilingTable, loops: _LoopNest) -> Column:
        """Count the tiles per (M, N) position and depth tap: one per group of stride phases."""
        _, phases, _ = self.get_tile_phases(tilings)
        tile_count = self.row_phases * ceil_div_columns(self.column_phases, phases)
        if self.zeroes_output:  # the kernel skips windows that contain only inserted zeros
            window_rows, _ = get_window_shape(self.image, loops.filter_pass, tilings.base_m)
            tile_count = tile_count * np.minimum(window_rows / self.height.spacing, 1)
        return tile_count / self.mean_depth_taps

    def _estimate_tile(
        self, tilings: TilingTable, loops: _LoopNest, m: Column, n: Column
    ) -> TileWorkload:
        """Describe the work of a tile of `m` pixels by `n` channels."""
        tasks_per_core, active_cores = self.distribute_tasks(loops.task_count)
        return TileWorkload(
            self._estimate_k_loop(tilings, loops, m, n),
            (
                self._estimate_image_stream(tilings, loops, tasks_per_core),
                self._estimate_weight_stream(tilings, loops, tasks_per_core, n),
            ),
            loops.k_loop_count,
            self._estimate_write(tilings, loops, m, n),
            count_l0_slots(tilings),
            tilings.cl0_buffers,
            tilings.unit_flag * (not (self.interleaves_phases or self.is_stacked)),
            active_cores,
        )

    def _estimate_k_loop(
        self, tilings: TilingTable, loops: _LoopNest, m: Column, n: Column
    ) -> KLoopCost:
        """Estimate the cube cycles and the L1-to-L0 load cycles of one K loop."""
        width, (k, step_count, _, _) = self.width, loops.k_loop
        row_pixels = np.where(tilings.split_w, FRACTAL_LINES, width.positions)
        task_pixels = self.get_task_rows(tilings) * width.positions
        img2col_cycles = self.pipeline.estimate_gather_cycles(row_pixels, width.stride, task_pixels)
        weight_loads = k / self.c0 if self.is_dgrad else step_count
        load_counts: tuple[ColumnLike, ColumnLike] = weight_loads, step_count  # Load2d, Load3d
        if self.is_dgrad and self.c0 < FRACTAL_LINES:  # only Load3d transposes float32
            load_counts = 0, step_count + weight_loads
        shape = round_up_columns(m, FRACTAL_LINES), n * loops.mmad_phases, k
        return self.pipeline.estimate_k_loop(shape, step_count, load_counts, (img2col_cycles, 0))

    def _estimate_image_stream(
        self, tilings: TilingTable, loops: _LoopNest, tasks_per_core: Column
    ) -> OperandStream:
        """Estimate the size, frequency and L2 reuse of the image's copies to L1."""
        chunks, slots, width = loops.k_loop.image_chunks, tilings.al1_buffers, self.width.positions
        window = get_window_shape(self.image, loops.filter_pass, tilings.base_m)
        blocks = self._count_mean_chunk_blocks(tilings, loops, tilings.step_ka, chunks)
        copy = self.estimate_window_copy(tilings, window, blocks)
        # A single chunk stays in L1 for all stride phases of its tile.
        copy_fraction = np.where(chunks == 1, loops.mmad_phases / loops.tile_phases, 1)

        tile_pixels = np.minimum(tilings.base_m, self.get_task_rows(tilings) * width)
        halo_factor = window[0] * width / tile_pixels / self.height.stride
        reads_per_task = halo_factor * loops.n_tiles * loops.pass_count * self.row_phases
        reads_per_task = reads_per_task * (self.column_phases / loops.mmad_phases * copy_fraction)
        reading_tasks = loops.n_tasks * self.reads_per_plane
        adjacent_tasks = np.where(tilings.keep_weights, self.reads_per_plane, reading_tasks)
        core_reads = np.minimum(tasks_per_core, adjacent_tasks) * reads_per_task
        reuse = self.estimate_reuse(core_reads, reading_tasks * reads_per_task)

        is_inner_loop = (tilings.order == 0) | (loops.n_tiles == 1)
        parity_flips = _estimate_parity_flips(loops, loops.m_tiles, is_inner_loop)
        conflict_rate = get_slot_conflict_rate(tilings, chunks, slots) * (1 - parity_flips)
        return OperandStream(copy, chunks, copy_fraction, slots, conflict_rate, *reuse)

    def _estimate_weight_stream(
        self, tilings: TilingTable, loops: _LoopNest, tasks_per_core: Column, n: Column
    ) -> OperandStream:
        """Estimate the size, frequency and L2 reuse of the weights' copies to L1."""
        chunks, slots = loops.k_loop.weight_chunks, tilings.bl1_buffers
        blocks = self._count_mean_chunk_blocks(tilings, loops, tilings.step_kb, chunks)
        copy = self._estimate_weight_copy(loops, n, blocks)
        phase_count = self.row_phases * self.column_phases
        filter_slices = self.geometry.depth.taps * loops.pass_count * phase_count
        is_copied_once_per_task = filter_slices * loops.n_tiles * slots * chunks == 1
        copy_fraction = np.where(is_copied_once_per_task, 1 / loops.m_tiles, 1)
        copy_fraction = np.where(tilings.keep_weights, EPSILON, copy_fraction)

        core_tasks = np.where(tilings.keep_weights, tasks_per_core, tasks_per_core / loops.n_tasks)
        core_reads = core_tasks * loops.m_tiles * copy_fraction
        reuse = self.estimate_reuse(core_reads, loops.m_tasks * loops.m_tiles * copy_fraction)

        is_inner_loop = (tilings.order == 1) | (loops.m_tiles == 1)
        parity_flips = _estimate_parity_flips(loops, loops.n_tiles, is_inner_loop)
        conflict_rate = get_slot_conflict_rate(tilings, chunks, slots) * (1 - parity_flips)
        return OperandStream(copy, chunks, copy_fraction, slots, conflict_rate, *reuse)

    def _count_mean_chunk_blocks(
        self, tilings: TilingTable, loops: _LoopNest, chunk_steps: Column, chunks: Column
    ) -> Column:
        """Count the channel blocks per chunk. A block at a chunk boundary is copied twice."""
        block_k = loops.filter_pass.taps * self.c0
        splits_blocks = ~is_divisor(block_k, chunk_steps * tilings.base_k)
        return (self.k_blocks + (chunks - 1) * splits_blocks) / chunks

    def _estimate_weight_copy(self, loops: _LoopNest, n: Column, blocks: Column) -> TransferCost:
        """Estimate the copy of the weights for `n` result channels and `blocks` blocks of K."""
        phase_taps = sum(taps * fraction for taps, fraction in self.phase_fractions)
        taps = phase_taps / loops.pass_count * loops.mmad_phases
        input_blocks, output_channels = (
            (n / self.c0, blocks * self.c0) if self.is_dgrad else (blocks, n)
        )
        is_split = loops.pass_count > 1
        copy_count = taps if self.interleaves_phases else np.where(is_split, input_blocks, 1)
        bursts = input_blocks * taps, output_channels * BLOCK_BYTES, self.c0 * BLOCK_BYTES
        return self.pipeline.estimate_transfer(
            bursts, copy_count, self.platform.gm_to_l1_bytes_per_cycle
        )

    def _estimate_weight_reload_cycles(self, tilings: TilingTable, n_tasks: Column) -> Column:
        """Estimate a core's stall cycles for resident weights, over all its channel changes."""
        platform, cores = self.platform, self.context.cores
        size_bytes = self.get_l1_slot_sizes(tilings)[1] * tilings.bl1_buffers * self.element_bytes
        weight_sets = n_tasks * self.geometry.channels.groups
        reloads = ceil_div_columns(weight_sets, cores) + ~is_divisor_or_multiple(weight_sets, cores)
        cycles_per_byte = max(
            1 / platform.gm_to_l1_bytes_per_cycle + platform.miss_cycles_per_kib / 1024,
            cores / platform.l2_bytes_per_cycle,
        )
        return reloads * size_bytes * cycles_per_byte

    def _estimate_write(
        self, tilings: TilingTable, loops: _LoopNest, m: Column, n: Column
    ) -> TransferCost:
        """Estimate the Fixpipe of a tile of `m` pixels and `n` channels per stride phase."""
        phases = loops.tile_phases
        width, stride, blocks = self.width.positions, self.geometry.width.stride, n / self.c0
        elements = round_up_columns(m, FRACTAL_LINES) * n * phases
        if self.interleaves_phases:  # one Fixpipe per row, or per row and channel block
            rows = m / width + 1 - np.minimum(get_alignment(width), FRACTAL_LINES) / width
            if stride == 1:
                row_bursts = rows * blocks, m / rows * BLOCK_BYTES, BLOCK_BYTES
                return self.pipeline.estimate_fixpipe(row_bursts, rows, elements)
            burst_phases = np.where(blocks > 1, loops.mmad_phases, phases)  # adjacent in L0C
            strip_groups = blocks * phases / burst_phases
            alignment = np.minimum(get_alignment(stride), get_alignment(np.ceil(burst_phases)))
            pixel_bursts = m * strip_groups, burst_phases * BLOCK_BYTES, alignment * BLOCK_BYTES
            is_per_pixel = (phases == 1) & ((width < blocks) | (self.c0 < FRACTAL_LINES))
            fixpipe_count = np.where(is_per_pixel, m, rows * strip_groups)
            return self.pipeline.estimate_fixpipe(pixel_bursts, fixpipe_count, elements)
        if self.is_stacked:  # one Fixpipe per sample
            samples = (m - 1) / (self.image.stack.positions * width) + 1
            sample_bursts = samples * blocks, m / samples * BLOCK_BYTES, BLOCK_BYTES
            return self.pipeline.estimate_fixpipe(sample_bursts, samples, elements)
        alignment = np.minimum(self.get_pixel_alignment(tilings), FRACTAL_LINES)
        return self.pipeline.estimate_fixpipe(
            (blocks, m * BLOCK_BYTES, alignment * BLOCK_BYTES), 1, elements
        )

    def _estimate_zeroing_cycles(self, core_count: Column) -> Column:
        """Estimate the cycles to zero the result before the first task (0 if unnecessary)."""
        target = self.problem.target
        padded_elements = math.prod(target.shape) * self.n / target.group_channels
        bytes_per_cycle = self.platform.l0c_bytes_per_cycle * self.element_bytes / ACCUMULATOR_BYTES
        cycles = self.estimate_zeroing_cycles(
            padded_elements * self.element_bytes, bytes_per_cycle, core_count
        )
        return self.zeroes_output * cycles

    def _has_exact_counts(self, filter_pass: FilterPass[Column]) -> Mask:
        """Return whether the modelled work is exact: no skipped windows and no unequal phases."""
        height = self.height
        pass_extent = get_input_extent(height, 1, filter_pass.row_count)
        filter_extent = get_input_extent(height, 1, height.taps)
        last_start = (height.positions - self.skipped_rows - 1) * height.stride - height.pad_before
        has_window_in_padding = height.pad_before >= filter_extent or last_start >= height.extent
        may_skip = (pass_extent < max(height.spacing, filter_extent)) | has_window_in_padding
        is_approximate = may_skip & self.zeroes_output | self.interleaves_phases
        return self.has_uniform_tasks(filter_pass) & ~is_approximate


def _estimate_parity_flips(loops: _LoopNest, tile_count: Column, is_inner_loop: Mask) -> Column:
    """Estimate the fraction of K loops whose first L1 slot differs from the previous loop's.

    The vendor offsets the slot by the tile's index along the operand's axis of `tile_count` tiles.
    """
    period = np.where(is_inner_loop, tile_count, loops.m_tiles * loops.n_tiles)
    return 2 * floor_div_columns(tile_count, 2) / period / loops.k_loop_count
