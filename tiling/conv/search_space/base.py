"""The base class of the convolutions' search spaces: filter passes and image window copies."""

from typing import NamedTuple

import numpy as np

from cubesim.platforms.dtypes import BLOCK_BYTES
from cubesim.platforms.isa_limits import MAX_LOAD3D_EXTENT
from cubesim.tiling.conv.constraints import find_fold_batch_violations, make_constraints
from cubesim.tiling.conv.problem import Conv3dBackpropFilter, Convolution
from cubesim.tiling.conv.tiling import ConvTiling
from cubesim.tiling.conv.unfolding import FilterPass, get_input_extent, get_unfolded_image
from cubesim.tiling.cube.constraints import pad_l1_slot
from cubesim.tiling.cube.search_space import (
    BOOL_CHOICES,
    BUFFER_COUNT_CHOICES,
    LOOP_ORDERS,
    CubeSearchSpace,
    list_bool_choices,
)
from cubesim.tiling.search.columns import (
    Column,
    ColumnLike,
    Indices,
    Mask,
    TilingTable,
    balance_tile_length,
    ceil_div_columns,
    clamp_optional_field,
    compute_remainder,
    generate_candidate_sizes,
    get_alignment,
    is_divisor,
)
from cubesim.tiling.search.cost_model.workload import TransferCost
from cubesim.tiling.search.genome import Genome
from cubesim.tiling.search.space import FieldChoices, SearchContext, SearchSpace
from cubesim.tiling.search.union_space import UnionSpace

# A range of stacked samples needs one copy for the full samples and one for each partial end.
MAX_STACK_COPIES = 3

_FULL_ROW_PROBABILITY = 0.8
_MAX_GENERATED_PASS_TAPS = 512


class ReadCounts(NamedTuple):
    """How many times every byte of an operand is read from GM."""

    per_core: Column
    total: Column


class ConvSpace(CubeSearchSpace[Convolution, ConvTiling]):
    """The tilings that unfold the same image. `fixed_fields` sets the fields that determine it."""

    def __init__(self, problem: Convolution, context: SearchContext, **fixed_fields: bool) -> None:
        self.tiling_type = problem.tiling_type
        super().__init__(problem, context, isinstance(problem, Conv3dBackpropFilter))
        self.geometry, self.fixed_fields = problem.geometry, fixed_fields
        self.template = problem.tiling_type(base_m=1, base_n=1, base_k=1, **fixed_fields)  # type: ignore[arg-type]
        self.image = get_unfolded_image(problem, self.template)
        self.is_stacked = self.image.stack.sample_count > 1
        self.batch = self.geometry.batch // self.image.stack.sample_count
        self.height, self.width = self.image.height, self.image.width
        self.taps = self.height.taps * self.width.taps
        self.is_vendor_scope = context.scope == "vendor"

    @classmethod
    def make_space(
        cls, problem: Convolution, context: SearchContext, **fixed_fields: bool
    ) -> SearchSpace[Convolution, ConvTiling]:
        """Build the space over every value of `fold_batch` that `context` allows."""
        unfolded, folded = (
            cls(problem, context, fold_batch=value, **fixed_fields) for value in BOOL_CHOICES
        )
        if "fold_batch" in context.pins:
            return folded if context.pins["fold_batch"] else unfolded
        can_fold = folded.is_stacked and not any(find_fold_batch_violations(problem, folded.image))
        if can_fold and not folded.is_vendor_scope:
            return UnionSpace("fold_batch", unfolded, folded)
        return unfolded

    def pad_slots(self, a: Column, b: Column) -> tuple[Column, Column]:
        """Return the elements that the platform reserves for L1 slots of `a` and `b` elements."""
        dtype, platform = self.problem.dtype, self.platform
        return pad_l1_slot(a, dtype, platform), pad_l1_slot(b, dtype, platform)

    def validate_tiling(self, tiling: ConvTiling) -> None:
        make_constraints(self.problem, tiling, self.platform).validate(tiling)

    def get_choices(self) -> FieldChoices:
        buffer_fields = ("al0_buffers", "cl0_buffers", "al1_buffers", "bl1_buffers")
        choices: FieldChoices = {
            **dict.fromkeys(buffer_fields, BUFFER_COUNT_CHOICES),
            "task_rows": generate_candidate_sizes(self.height.positions),
            "order": LOOP_ORDERS,
        }
        if self.is_vendor_scope:
            return choices
        return {
            **choices,
            "running_parity": BOOL_CHOICES,
            "unit_flag": list_bool_choices(self.platform.has_unit_flag),
            "split_w": (True, False),
            "taps_h": [*generate_candidate_sizes(self.height.taps, dense=4)[:-1], None],
            "taps_w": [*generate_candidate_sizes(self.width.taps, dense=4)[:-1], None],
        }

    def generate_dataflows(self, genome: Genome) -> TilingTable:
        """Return new tilings with their slot counts, loop order and row and filter splits."""
        tilings, height, width = self.generate_slot_counts(genome), self.height, self.width
        tilings.adjust(order=genome.choose_value(range(len(LOOP_ORDERS))))
        if self.is_vendor_scope:
            return tilings
        pass_taps = np.floor(genome.choose_size(1, _MAX_GENERATED_PASS_TAPS))
        max_rows = np.clip(pass_taps // width.taps, 1, height.max_pass_taps)
        max_columns = np.minimum(pass_taps, self._max_pass_columns)
        tilings.adjust(
            running_parity=True,
            split_w=~genome.choose_bool(_FULL_ROW_PROBABILITY) | self._requires_split_w,
            taps_h=balance_tile_length(
                height.taps, np.where(max_columns < width.taps, 1, max_rows)
            ),
            taps_w=balance_tile_length(width.taps, max_columns),
        )
        self.canonicalize_passes(tilings)
        return tilings

    @property
    def _max_pass_columns(self) -> int:
        width = self.width
        return width.max_gathered_taps if self.image.gathers_windows else width.max_pass_taps

    @property
    def _requires_split_w(self) -> bool:
        return self.height.exceeds_max_stride or self.width.positions > MAX_LOAD3D_EXTENT

    def canonicalize_passes(self, tilings: TilingTable) -> None:
        """Encode an unsplit filter axis as None, and keep `taps_w` only for one-row passes."""
        tilings.adjust(
            taps_h=tilings.taps_h * (tilings.taps_h < self.height.taps),
            taps_w=tilings.taps_w * (tilings.taps_w < self.width.taps),
            **self.fixed_fields,
        )
        tilings.adjust(taps_w=tilings.taps_w * (self.get_filter_pass(tilings).row_count == 1))
        if self.height.taps > 1:
            tilings.adjust(taps_h=np.where(tilings.taps_w > 0, 1, tilings.taps_h))

    def find_violations(self, tilings: TilingTable) -> dict[str, Mask]:
        filter_pass = self.get_filter_pass(tilings)
        is_illegal = filter_pass.row_count > self.height.max_pass_taps
        is_illegal |= filter_pass.column_count > self._max_pass_columns
        is_illegal |= self._requires_split_w & (tilings.split_w == 0)
        return {"the limits of the img2col load": is_illegal}

    def get_filter_pass(self, tilings: TilingTable) -> FilterPass[Column]:
        rows = clamp_optional_field(tilings.taps_h, self.height.taps)
        columns = clamp_optional_field(tilings.taps_w, self.width.taps)
        return FilterPass(rows, columns, tilings.split_w > 0)

    def count_passes(self, filter_pass: FilterPass[Column]) -> Column:
        row_passes = ceil_div_columns(self.height.taps, filter_pass.row_count)
        return row_passes * ceil_div_columns(self.width.taps, filter_pass.column_count)

    def get_task_rows(self, tilings: TilingTable) -> Column:
        return clamp_optional_field(tilings.task_rows, self.height.positions)

    def count_segment_pixels(self, tilings: TilingTable, rows: Column) -> Column:
        """Count the contiguous pixels in `rows` rows: all of them, or one row with `split_w`."""
        return np.where(tilings.split_w, 1, rows) * self.width.positions

    def get_pixel_alignment(self, tilings: TilingTable) -> Column:
        """Return the largest power of two that divides the first pixel index of every segment."""
        rows = np.minimum(
            get_alignment(self.get_task_rows(tilings)), get_alignment(self.height.positions)
        )
        return get_alignment(self.width.positions) * np.where(tilings.split_w, 1, rows)

    def has_uniform_tasks(self, filter_pass: FilterPass[Column]) -> Mask:
        """Return whether all passes have the same size, and all groups have the same size."""
        channels = self.geometry.channels
        return (
            is_divisor(filter_pass.row_count, self.height.taps)
            & is_divisor(filter_pass.column_count, self.width.taps)
            & (channels.groups * channels.input_per_group == channels.input)
        )

    def map_depth_taps(self) -> tuple[Indices, Mask]:
        """Return the input plane per [output plane, depth tap], and a mask of those in bounds."""
        depth = self.geometry.depth
        starts = np.arange(depth.output) * depth.stride - depth.pad_before
        planes = starts[:, None] + np.arange(depth.taps) * depth.dilation
        return planes, (planes >= 0) & (planes < depth.input)

    def distribute_tasks(self, task_count: Column) -> tuple[Column, Column]:
        """Return the maximum tasks per core, and the number of cores that have a task."""
        cores = self.context.cores
        return ceil_div_columns(task_count, cores), task_count.clip(1, cores)

    def estimate_window_copy(
        self, tilings: TilingTable, window: tuple[Column, Column], channel_blocks: Column
    ) -> TransferCost:
        """Estimate the GM-to-L1 copy of a (rows, columns) image window, including its zero fill."""
        height, width, stack = self.height, self.width, self.image.stack
        rows = np.maximum(window[0] / height.spacing, 1)  # in GM, without inserted zeros
        columns = np.minimum(ceil_div_columns(window[1], width.spacing), width.length)
        bursts: tuple[ColumnLike, ColumnLike, ColumnLike]  # count, bytes, alignment in bytes
        if self.is_stacked:
            samples, data_rows = (
                (rows - 1) / stack.row_count + 1,
                rows * (height.length / stack.row_count),
            )
            segments = np.where(tilings.split_w, data_rows, samples)
            segment_bytes = data_rows / segments * columns * BLOCK_BYTES
            bursts = segments * channel_blocks, segment_bytes, BLOCK_BYTES
            copy_count = np.minimum(samples, MAX_STACK_COPIES) * channel_blocks
        elif self.image.gathers_windows:  # one copy per window and channel block
            window_columns = get_input_extent(width, 1, self.get_filter_pass(tilings).column_count)
            copy_count = window[1] / window_columns * channel_blocks
            bursts = rows * copy_count, window_columns * BLOCK_BYTES, BLOCK_BYTES
        elif width.spacing > 1:  # one burst per pixel
            bursts = rows * columns * channel_blocks, BLOCK_BYTES, BLOCK_BYTES
            copy_count = rows * channel_blocks
        else:
            is_contiguous = (tilings.split_w == 0) & (height.spacing == 1)
            burst_rows = np.where(is_contiguous, rows, 1)
            burst_bytes = burst_rows * columns * BLOCK_BYTES
            alignment = np.where(is_contiguous, get_alignment(width.length), 1) * BLOCK_BYTES
            bursts = rows / burst_rows * channel_blocks, burst_bytes, alignment
            copy_count = np.where(is_contiguous, 1, channel_blocks)
        copy = self.pipeline.estimate_transfer(
            bursts, copy_count, self.platform.gm_to_l1_bytes_per_cycle
        )
        has_gap_rows = self.is_stacked and stack.row_count > height.length
        if has_gap_rows or height.spacing * width.spacing > 1 or self.image.gathers_windows:
            slot_bytes = window[0] * window[1] * channel_blocks * BLOCK_BYTES
            return self.pipeline.add_fill_cost(copy, slot_bytes)
        return copy


def get_slot_conflict_rate(tilings: TilingTable, chunk_count: Column, slots: Column) -> Column:
    """Return the fraction of K loops that start in the L1 slot in which the previous one ended.

    Without `running_parity`, the slot is the parity of the chunk's index in its K loop. The
    caller discounts the loops at which the parity flips.
    """
    always_alternates = (slots == 1) | (tilings.running_parity > 0)
    return np.where(always_alternates, 0, compute_remainder(chunk_count, 2).clip(max=1))
