"""Candidate values, canonical forms and L1 sizes of wgrad's tilings."""

from typing import NamedTuple

import numpy as np

from cubesim.platforms.dtypes import FRACTAL_LINES
from cubesim.platforms.isa_limits import MAX_LOAD3D_EXTENT
from cubesim.platforms.support.integer_math import ceil_div, round_up
from cubesim.tiling.conv.problem import Convolution
from cubesim.tiling.conv.search_space.base import ConvSpace
from cubesim.tiling.conv.unfolding import (
    count_input_chunk_blocks,
    get_default_input_slot,
    get_image_slot_size,
)
from cubesim.tiling.conv.windows import has_two_unequal_chunks
from cubesim.tiling.cube.search_space import list_bool_choices
from cubesim.tiling.search.columns import (
    Column,
    Mask,
    Table,
    TilingTable,
    balance_tile_length,
    ceil_div_columns,
    clamp_optional_field,
    floor_div_columns,
    generate_candidate_sizes,
    get_tail_length,
    round_up_columns,
    stack_columns,
)
from cubesim.tiling.search.genome import Genome
from cubesim.tiling.search.space import FieldChoices, SearchContext

_MAX_STEPS = 64
_MAX_GENERATED_BASE_M = 384
_MAX_GENERATED_CHUNK_K = 2048
_TILES_PER_TASK_GENES = (1, 1, 1, 1, 1, 2, 3, 4, 1024)


class WgradTaskSize(NamedTuple):
    """The size of a wgrad task."""

    m: Column  # output channels
    block_count: Column  # input channel blocks
    row_count: Column  # rows of grad_output


class WgradChoices(ConvSpace):
    """The part of `WgradSpace` that generates and filters tilings.

    Attributes:
        m: Output channels per group, rounded up to c0.
        input_blocks: Input channel blocks per group.
        plane_count: The planes of grad_output, over batch and depth.
        max_task_planes: The smallest `task_planes` at which L0C accumulates all planes.
        can_fold_depth: Whether the search may set `fold_depth`.
    """

    diversity_key = ("base_m", "base_n", "task_rows", "task_m", "task_channels", "task_planes")
    dataflow = ("fold_depth", "cl0_buffers", "split_w")

    def __init__(self, problem: Convolution, context: SearchContext, **fixed_fields: bool) -> None:
        super().__init__(problem, context, **fixed_fields)
        channels, depth = self.geometry.channels, self.geometry.depth
        self.m = round_up(channels.output_per_group, self.c0)
        self.input_blocks = ceil_div(channels.input_per_group, self.c0)
        self.plane_count = max(self.batch * depth.output, 1)
        # The vendor's dataflow (task_planes=1 without fold_batch) always uses atomic adds.
        self.max_task_planes = max(self.plane_count, 1 if self.template.fold_batch else 2)
        self.can_fold_depth = (
            not self.is_vendor_scope and depth.taps > 1 and depth.dilation == channels.groups == 1
        )

    def get_choices(self) -> FieldChoices:
        blocks = self.input_blocks * (self.geometry.depth.taps if self.can_fold_depth else 1)
        n, k = blocks * self.taps * self.c0, self.height.positions * self.width.positions
        max_planes = 1 if self.is_vendor_scope else self.plane_count
        return {
            **super().get_choices(),
            "task_planes": generate_candidate_sizes(max_planes, dense=24),
            "base_m": self.list_tile_extents(self.m, "L0A"),
            "base_n": self.list_tile_extents(n, "L0B"),
            "base_k": self.list_k_extents(k),
            **dict.fromkeys(("step_ka", "step_kb"), _list_step_counts(k, self.c0)),
            "step_m": _list_step_counts(self.m, FRACTAL_LINES),
            "step_n": _list_step_counts(n, FRACTAL_LINES),
            "task_m": generate_candidate_sizes(self.m, self.c0, dense=16),
            "task_channels": generate_candidate_sizes(blocks * self.c0, self.c0, dense=16),
            "fold_depth": list_bool_choices(self.can_fold_depth),
        }

    def generate_tilings(self, genome: Genome) -> Table:
        tilings = self.generate_dataflows(genome)
        tilings.adjust(fold_depth=genome.choose_bool(0.5 * self.can_fold_depth))
        self._generate_k_splits(genome, tilings, self._generate_output_tiles(genome, tilings))
        pixels = self.count_segment_pixels(tilings, self.get_task_rows(tilings))
        base_k = balance_tile_length(pixels, self.choose_max_base_k(genome, tilings), self.c0)
        step_count = ceil_div_columns(pixels, base_k)
        b_steps = np.ceil(genome.choose_size(self.c0, _MAX_GENERATED_CHUNK_K) / base_k)
        a_steps = np.ceil(b_steps * genome.choose_value((0.25, 0.5, 1, 1, 1, 1, 2)))
        shares_chunks = genome.choose_bool(0.25)
        tilings.adjust(
            base_k=base_k,
            step_ka=balance_tile_length(step_count, a_steps),
            step_kb=balance_tile_length(step_count, b_steps),
            step_m=np.where(shares_chunks & (tilings.order == 0), _MAX_STEPS, 1),
            step_n=np.where(shares_chunks & (tilings.order == 1), _MAX_STEPS, 1),
        )
        self.canonicalize(tilings)
        return tilings.table

    def _generate_output_tiles(self, genome: Genome, tilings: TilingTable) -> Column:
        """Choose equal tiles and tasks along M and N, and count the tasks along all but K."""
        filter_pass, block_count = self.get_filter_pass(tilings), self.count_n_blocks(tilings)
        max_m = np.minimum(
            self.get_max_extent(tilings, "L0A", FRACTAL_LINES), _MAX_GENERATED_BASE_M
        )
        m = balance_tile_length(
            self.m, self.choose_tile_extent(genome, self.m, max_m), FRACTAL_LINES
        )
        block_n = filter_pass.taps * self.c0
        max_blocks = np.where(filter_pass.taps < self.taps, 1, block_count)
        n = self.choose_tile_extent(
            genome, max_blocks * block_n, self.get_max_extent(tilings, "L0B", m)
        )
        task_m = m * genome.choose_value(_TILES_PER_TASK_GENES)
        task_blocks = floor_div_columns(n * genome.choose_value(_TILES_PER_TASK_GENES), block_n)
        task_blocks = balance_tile_length(block_count, np.clip(task_blocks, 1, max_blocks))
        tilings.adjust(
            base_m=m,
            base_n=balance_tile_length(task_blocks * block_n, n, FRACTAL_LINES),
            task_m=task_m,
            task_channels=task_blocks * self.c0,
        )
        task_count = ceil_div_columns(self.m, task_m) * ceil_div_columns(block_count, task_blocks)
        task_count *= np.where(tilings.fold_depth, 1, self.geometry.depth.taps)
        return task_count * self.count_passes(filter_pass) * self.geometry.channels.groups

    def _generate_k_splits(self, genome: Genome, tilings: TilingTable, task_count: Column) -> None:
        """Split K, by planes and by rows, so that `task_count` tasks occupy the cores."""
        split_count = self.choose_split_count(genome, task_count)
        plane_splits = np.ceil(split_count / genome.choose_value((1, 1, 1, 1, 2, 3, 4, np.inf)))
        task_planes = ceil_div_columns(self.max_task_planes, np.maximum(plane_splits, 1))
        tilings.adjust(task_planes=1 if self.is_vendor_scope else task_planes)
        row_splits = split_count // ceil_div_columns(self.plane_count, tilings.task_planes)
        tilings.adjust(task_rows=ceil_div_columns(self.height.positions, np.maximum(row_splits, 1)))

    def count_n_blocks(self, tilings: TilingTable) -> Column:
        """Count the input channel blocks along N, across the depth taps with `fold_depth`."""
        return self.input_blocks * np.where(tilings.fold_depth, self.geometry.depth.taps, 1)

    def get_task_size(self, tilings: TilingTable) -> WgradTaskSize:
        """Return the size of a task that is not the last along any axis."""
        blocks = ceil_div_columns(tilings.task_channels, self.c0)
        return WgradTaskSize(
            clamp_optional_field(tilings.task_m, self.m),
            clamp_optional_field(blocks, self.count_n_blocks(tilings)),
            self.get_task_rows(tilings),
        )

    def canonicalize(self, tilings: TilingTable) -> None:
        self.canonicalize_passes(tilings)
        filter_pass = self.get_filter_pass(tilings)
        is_filter_split = filter_pass.taps < self.taps
        tilings.adjust(task_channels=np.where(is_filter_split, self.c0, tilings.task_channels))
        m, blocks, rows = self.get_task_size(tilings)
        n, k = blocks * filter_pass.taps * self.c0, self.count_segment_pixels(tilings, rows)
        tilings.adjust(
            task_m=m,
            task_channels=blocks * self.c0,
            task_rows=rows,
            task_planes=np.minimum(tilings.task_planes, self.max_task_planes),
            base_m=np.minimum(tilings.base_m, round_up_columns(m, FRACTAL_LINES)),
            base_n=np.minimum(tilings.base_n, round_up_columns(n, FRACTAL_LINES)),
        )
        max_k = np.minimum(self.shrink_tile_to_l0(tilings), round_up_columns(k, self.c0))
        tilings.adjust(base_k=np.minimum(tilings.base_k, max_k))
        m_tiles, n_tiles = ceil_div_columns(m, tilings.base_m), ceil_div_columns(n, tilings.base_n)
        k_steps = ceil_div_columns(k, tilings.base_k)
        tilings.adjust(
            step_ka=np.minimum(tilings.step_ka, k_steps),
            step_kb=np.minimum(tilings.step_kb, k_steps),
            step_m=np.minimum(tilings.step_m, m_tiles),
            step_n=np.minimum(tilings.step_n, n_tiles),
            order=tilings.order * (m_tiles * n_tiles > 1),
        )

    def balance_tiles(self, tilings: TilingTable) -> None:
        task = self.get_task_size(tilings)
        m = balance_tile_length(self.m, task.m, self.c0)
        blocks = balance_tile_length(self.count_n_blocks(tilings), task.block_count)
        rows = balance_tile_length(self.height.positions, task.row_count)
        n = blocks * self.get_filter_pass(tilings).taps * self.c0
        k = self.count_segment_pixels(tilings, rows)
        tilings.adjust(
            task_m=m,
            task_channels=blocks * self.c0,
            task_rows=rows,
            task_planes=balance_tile_length(self.plane_count, tilings.task_planes),
            base_m=balance_tile_length(m, tilings.base_m, FRACTAL_LINES),
            base_n=balance_tile_length(n, tilings.base_n, FRACTAL_LINES),
            base_k=balance_tile_length(k, tilings.base_k, self.c0),
        )

    def find_violations(self, tilings: TilingTable) -> dict[str, Mask]:
        violations = super().find_violations(tilings)
        chunk_k = np.maximum(tilings.step_ka, tilings.step_kb) * tilings.base_k
        max_pixel = chunk_k + self.width.positions * (tilings.split_w == 0)
        violations["the pixel count of the img2col load"] = max_pixel > MAX_LOAD3D_EXTENT
        if self.is_vendor_scope:
            rows = self.get_task_rows(tilings)
            rows = stack_columns(rows, get_tail_length(self.height.positions, rows))
            a_k = tilings.step_ka * tilings.base_k
            is_unequal = np.any(has_two_unequal_chunks(rows * self.width.positions, a_k), axis=0)
            defect = "a defect of the vendor's kernel at step_m above 1 (unless extended=True)"
            violations[defect] = is_unequal & (tilings.al1_buffers == 2) & (tilings.step_m > 1)
        return violations

    def get_l1_slot_sizes(self, tilings: TilingTable) -> tuple[Column, Column]:
        filter_pass, task_blocks = (
            self.get_filter_pass(tilings),
            self.get_task_size(tilings).block_count,
        )
        k, n = tilings.step_kb * tilings.base_k, tilings.step_n * tilings.base_n
        blocks = count_input_chunk_blocks(n, filter_pass.taps, task_blocks, self.c0)
        min_size = get_image_slot_size(self.image, filter_pass, k, blocks)
        b = get_default_input_slot(
            self.geometry, self.image, filter_pass, (k, n), min_size, tilings.fold_batch > 0
        )
        a = tilings.step_m * tilings.base_m * tilings.step_ka * tilings.base_k
        return self.pad_slots(a, np.where(tilings.bl1_elements, tilings.bl1_elements, b))


def _list_step_counts(length: int, min_tile_length: int) -> list[int]:
    return generate_candidate_sizes(min(ceil_div(length, min_tile_length), _MAX_STEPS), dense=8)
