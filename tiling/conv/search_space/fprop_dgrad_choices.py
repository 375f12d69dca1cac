"""Candidate values, canonical forms and L1 sizes of the forward pass's and dgrad's tilings."""

import math
from collections import Counter

import numpy as np

from cubesim.platforms.dtypes import FRACTAL_LINES
from cubesim.platforms.support.integer_math import ceil_div, round_up
from cubesim.tiling.conv.problem import Conv3dBackpropInput, ConvAxis, Convolution
from cubesim.tiling.conv.search_space.base import ConvSpace
from cubesim.tiling.conv.unfolding import (
    get_image_slot_size,
    get_weight_slot_size,
    has_output_gaps,
    pack_phases,
)
from cubesim.tiling.conv.windows import count_spanned_rows, is_divisor_or_multiple
from cubesim.tiling.cube.search_space import list_bool_choices
from cubesim.tiling.search.columns import (
    Column,
    Mask,
    Table,
    TilingTable,
    balance_tile_length,
    ceil_div_columns,
    generate_candidate_sizes,
    is_divisor,
    round_down_columns,
    round_up_columns,
)
from cubesim.tiling.search.genome import Genome
from cubesim.tiling.search.space import FieldChoices, SearchContext

_MAX_GENERATED_BASE_N = 512
_MAX_GENERATED_CHUNK_K = 2048
_N_TILES_PER_TASK_GENES = (1, 1, 1, 1, 2, 4, 1024)


class FpropDgradChoices(ConvSpace):
    """The part of `FpropDgradSpace` that generates and filters tilings.

    Attributes:
        n: The result's channels per group, rounded up to c0.
        k_blocks: The channel blocks per group that K reduces over.
        row_tap_counts: The number of stride phases along H, by their tap count.
        column_tap_counts: The same along W.
        zeroes_output: Whether the kernel zeroes the result first.
    """

    diversity_key = ("base_m", "base_n", "task_rows", "task_n", "keep_weights")
    dataflow = ("keep_weights", "cl0_buffers", "split_w")

    def __init__(self, problem: Convolution, context: SearchContext, **fixed_fields: bool) -> None:
        super().__init__(problem, context, **fixed_fields)
        self.is_dgrad = isinstance(problem, Conv3dBackpropInput)
        self.splits_stride = fixed_fields.get("split_stride", False)
        self.n = round_up(problem.target.group_channels, self.c0)
        self.k_blocks = ceil_div(problem.source.group_channels, self.c0)
        self.row_tap_counts = self._count_phases_by_taps(self.geometry.height)
        self.column_tap_counts = self._count_phases_by_taps(self.geometry.width)
        self.row_phases = self.row_tap_counts.total()
        self.column_phases = self.column_tap_counts.total()
        always_zeroes = bool(context.pins.get("always_zero_output"))
        self.zeroes_output = always_zeroes or has_output_gaps(problem, self.template)

    def _count_phases_by_taps(self, axis: ConvAxis) -> Counter[int]:
        period = axis.stride // math.gcd(axis.stride, axis.dilation) if self.splits_stride else 1
        return Counter(ceil_div(axis.taps - tap, period) for tap in range(min(axis.taps, period)))

    def get_choices(self) -> FieldChoices:
        block_k = self.taps * self.c0
        k_sizes = self.list_k_extents(self.k_blocks * block_k)
        all_k_sizes = range(self.c0, k_sizes[-1] + 1, self.c0)
        aligned_k_sizes = [k for k in all_k_sizes if is_divisor_or_multiple(k, block_k)]
        chunk_blocks = generate_candidate_sizes(self.k_blocks, dense=8)
        steps = {ceil_div(blocks * block_k, k) for k in aligned_k_sizes for blocks in chunk_blocks}
        if self.is_vendor_scope:
            k_sizes = aligned_k_sizes
        else:
            k_sizes = sorted({*k_sizes, *aligned_k_sizes})
            steps |= {*generate_candidate_sizes(max(steps), dense=8)}
        return {
            **super().get_choices(),
            "base_m": self.list_tile_extents(self.height.positions * self.width.positions, "L0A"),
            "base_n": self.list_tile_extents(self.n * self.column_phases, "L0B"),
            "base_k": k_sizes,
            **dict.fromkeys(("step_ka", "step_kb"), sorted(steps)),
            "task_n": generate_candidate_sizes(self.n, self.c0, dense=16),
            "keep_weights": list_bool_choices(not self.is_vendor_scope),
        }

    def generate_tilings(self, genome: Genome) -> Table:
        tilings = self.generate_dataflows(genome)
        tilings.adjust(keep_weights=genome.choose_bool(0 if self.is_vendor_scope else 0.4))
        self._generate_n(genome, tilings)
        self._generate_m(genome, tilings)
        self._generate_k(genome, tilings)
        self.canonicalize(tilings)
        if not self.splits_stride:  # None stays legal if a user changes the default's base_n
            tilings.adjust(task_n=tilings.task_n * (tilings.task_n != tilings.base_n))
        return tilings.table

    def _generate_n(self, genome: Genome, tilings: TilingTable) -> None:
        """Choose equal tiles and tasks along N, and the stride phases in a tile."""
        max_n = np.minimum(
            self.get_max_extent(tilings, "L0B", FRACTAL_LINES), _MAX_GENERATED_BASE_N
        )
        columns = self.choose_tile_extent(genome, self.n * self.column_phases, max_n)
        phases = np.where(genome.choose_bool(0.6), self.column_phases, 1)
        channels = round_down_columns(columns / phases, FRACTAL_LINES)
        channels = balance_tile_length(self.n, channels, FRACTAL_LINES)
        task_tiles = genome.choose_value(_N_TILES_PER_TASK_GENES)
        tilings.adjust(
            base_n=np.minimum(channels * phases, columns),
            task_n=channels * np.where(phases > 1, 1, task_tiles),
        )
        self._canonicalize_n(tilings)

    def _generate_m(self, genome: Genome, tilings: TilingTable) -> None:
        """Split the rows into tasks that occupy the cores, and a task into tiles."""
        height, width = self.height.positions, self.width.positions
        plane_count = self.batch * self.problem.target.depth * self.geometry.channels.groups
        n_task_count = ceil_div_columns(self.n, self.get_task_n(tilings))
        row_task_count = self.choose_split_count(genome, n_task_count * plane_count)
        tilings.adjust(task_rows=ceil_div_columns(height, row_task_count))
        pixels = self.count_segment_pixels(tilings, self.get_task_rows(tilings))
        max_m = self.get_max_extent(tilings, "L0A", tilings.base_n)
        m = self.choose_tile_extent(genome, pixels, max_m)
        # A tile of complete rows has a smaller window in L1.
        row_multiple = math.lcm(width, FRACTAL_LINES)
        is_aligned = genome.choose_bool(0.4) & (m >= row_multiple)
        balanced_m = balance_tile_length(pixels, m, FRACTAL_LINES)
        tilings.adjust(base_m=np.where(is_aligned, round_down_columns(m, row_multiple), balanced_m))

    def _generate_k(self, genome: Genome, tilings: TilingTable) -> None:
        """Choose chunks of complete channel blocks, and steps that split them evenly."""
        taps = self.get_filter_pass(tilings).taps
        block_k, max_k = taps * self.c0, self.choose_max_base_k(genome, tilings)
        a_blocks = np.ceil(genome.choose_size(self.c0, _MAX_GENERATED_CHUNK_K) / block_k)
        a_blocks = balance_tile_length(self.k_blocks, a_blocks)
        base_k = _find_max_divisor(a_blocks * taps, max_k / self.c0) * self.c0
        is_uneven = genome.choose_bool(0 if self.is_vendor_scope else 0.25)
        base_k = np.where(
            is_uneven, balance_tile_length(a_blocks * block_k, max_k, self.c0), base_k
        )
        b_blocks = np.ceil(a_blocks * genome.choose_value((0.25, 0.5, 1, 1, 1, 1, 2)))
        tilings.adjust(
            base_k=base_k,
            step_ka=round_down_columns(a_blocks * block_k / base_k, 1),
            step_kb=round_down_columns(b_blocks * block_k / base_k, 1),
        )

    def canonicalize(self, tilings: TilingTable) -> None:
        self.canonicalize_passes(tilings)
        tilings.adjust(task_n=self.get_task_n(tilings), task_rows=self.get_task_rows(tilings))
        self._canonicalize_n(tilings)
        split_w = tilings.split_w > 0
        pixels = self.count_segment_pixels(tilings, self.get_task_rows(tilings))
        # base_m sets the rows that are copied even if it exceeds the task, so it can still matter.
        is_row_aligned = is_divisor(self.width.positions, tilings.base_m) & ~split_w
        max_m = round_up_columns(pixels, FRACTAL_LINES)
        max_m = np.where(is_row_aligned | self.zeroes_output, np.inf, max_m)
        tilings.adjust(base_m=np.minimum(tilings.base_m, max_m))
        self._canonicalize_k(tilings)
        has_one_n_tile = tilings.base_n >= self.get_task_n(tilings)
        has_one_m_tile = (tilings.base_m >= pixels) & ~split_w
        tilings.adjust(order=tilings.order * ~(has_one_n_tile | has_one_m_tile))

    def _canonicalize_n(self, tilings: TilingTable) -> None:
        """Limit `task_n` to one tile with `keep_weights`, and `base_n` to the columns in use."""
        tile_channels = np.minimum(tilings.task_n, tilings.base_n)
        tilings.adjust(task_n=np.where(tilings.keep_weights, tile_channels, tilings.task_n))
        channels, phases, _ = self.get_tile_phases(tilings)
        used_columns = np.minimum(channels, self.get_task_n(tilings)) * phases
        max_n = round_up_columns(used_columns, FRACTAL_LINES)
        tilings.adjust(base_n=np.minimum(tilings.base_n, max_n))

    def _canonicalize_k(self, tilings: TilingTable) -> None:
        """Limit `base_k` and the steps to L0 and K. The vendor's scope aligns them to blocks."""
        block_k = self.get_filter_pass(tilings).taps * self.c0
        full_k = self.k_blocks * block_k
        base_k = np.minimum(np.minimum(tilings.base_k, self.shrink_tile_to_l0(tilings)), full_k)
        if self.is_vendor_scope:
            k_sizes = self.field_values[self.field_names.index("base_k")]
            base_k = k_sizes[np.maximum(np.searchsorted(k_sizes, base_k, "right") - 1, 0)]
        tilings.adjust(base_k=base_k)
        step_multiple = np.maximum(block_k / tilings.base_k, 1) if self.is_vendor_scope else 1
        max_steps = ceil_div_columns(full_k, tilings.base_k)
        step_ka, step_kb = (
            np.ceil(round_down_columns(np.minimum(steps, max_steps), step_multiple))
            for steps in (tilings.step_ka, tilings.step_kb)
        )
        tilings.adjust(
            step_ka=step_ka,
            step_kb=np.where(tilings.keep_weights, 1, step_kb),
            bl1_buffers=np.where(tilings.keep_weights, 1, tilings.bl1_buffers),
        )

    def balance_tiles(self, tilings: TilingTable) -> None:
        tilings.adjust(
            task_rows=balance_tile_length(self.height.positions, self.get_task_rows(tilings)),
            task_n=balance_tile_length(self.n, self.get_task_n(tilings), self.c0),
        )
        pixels = self.count_segment_pixels(tilings, self.get_task_rows(tilings))
        columns = np.maximum(self.get_task_n(tilings), tilings.base_n)
        tilings.adjust(
            base_m=balance_tile_length(pixels, tilings.base_m, FRACTAL_LINES),
            base_n=balance_tile_length(columns, tilings.base_n, FRACTAL_LINES),
        )

    def find_violations(self, tilings: TilingTable) -> dict[str, Mask]:
        if not self.is_vendor_scope:
            return super().find_violations(tilings)
        block_k = self.taps * self.c0
        is_aligned = is_divisor_or_multiple(tilings.base_k, block_k)
        is_aligned &= is_divisor(block_k, tilings.step_ka * tilings.base_k)
        is_aligned &= is_divisor(block_k, tilings.step_kb * tilings.base_k)
        description = (
            f"the vendor's rule that base_k is a divisor or a multiple of {block_k}, and that "
            "step_ka * base_k and step_kb * base_k are multiples of it (unless extended=True)"
        )
        return {description: ~is_aligned}

    def get_task_n(self, tilings: TilingTable) -> Column:
        return np.minimum(np.where(tilings.task_n, tilings.task_n, tilings.base_n), self.n)

    def get_tile_phases(self, tilings: TilingTable) -> tuple[Column, Column | int, Column | int]:
        """Return a tile's channels, its stride phases along W, and the phases per Mmad."""
        if not self.splits_stride:
            return tilings.base_n, 1, 1
        return pack_phases(self.geometry, tilings.base_n, self.get_task_n(tilings))

    def get_l1_slot_sizes(self, tilings: TilingTable) -> tuple[Column, Column]:
        filter_pass, keep_weights = self.get_filter_pass(tilings), tilings.keep_weights > 0
        a_k, b_k = tilings.step_ka * tilings.base_k, tilings.step_kb * tilings.base_k
        a_blocks = count_spanned_rows(a_k, filter_pass.taps * self.c0)
        a = get_image_slot_size(self.image, filter_pass, tilings.base_m, a_blocks)
        phases = self.get_tile_phases(tilings)
        b = get_weight_slot_size(self.problem, filter_pass, b_k, phases, keep_weights)
        a, b = self.pad_slots(a, b)
        # The caller multiplies by bl1_buffers, but resident weights have only one slot.
        return a, np.where(keep_weights, b / tilings.bl1_buffers, b)


def _find_max_divisor(values: Column, maxima: Column) -> Column:
    """Return the largest divisor of every value that is at most its maximum."""
    distinct, inverse = np.unique(values, return_inverse=True)
    divisors = np.arange(1.0, min(maxima.max(), distinct[-1]) + 1)
    max_divisors = np.maximum.accumulate(is_divisor(divisors, distinct[:, None]) * divisors, axis=1)
    return max_divisors[inverse, np.minimum(maxima, len(divisors)).astype(np.intp) - 1]
