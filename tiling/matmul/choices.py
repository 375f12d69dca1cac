"""Candidate values, canonical forms and buffer sizes of the matmul's tilings."""

import math
from collections.abc import Mapping
from typing import get_args

import numpy as np

from cubesim.platforms.support.integer_math import ceil_div
from cubesim.tiling.cube.search_space import (
    BOOL_CHOICES,
    BUFFER_COUNT_CHOICES,
    LOOP_ORDERS,
    CubeSearchSpace,
    list_bool_choices,
)
from cubesim.tiling.cube.tiling import count_l0_slots
from cubesim.tiling.matmul import constraints
from cubesim.tiling.matmul.problem import Matmul
from cubesim.tiling.matmul.tiling import MatmulTiling, Prefetch
from cubesim.tiling.search.columns import (
    Column,
    Mask,
    Table,
    TilingTable,
    balance_tile_length,
    ceil_div_columns,
    generate_candidate_sizes,
    round_up_columns,
)
from cubesim.tiling.search.genome import Genome
from cubesim.tiling.search.space import FieldChoices, SearchContext

_MAX_L1_SLOTS = 4
_MAX_CHUNK_STEPS = 64
_MAX_GENERATED_BASE_N = 512
_MAX_GENERATED_CHUNK_K = 2048
_RESIDENT_DEFAULT_PENALTY = 1.15
_L2_PARTITIONS = 3  # a swizzle group's part of A may occupy one of this many parts of L2
M_OUTER = LOOP_ORDERS.index("m_outer")
_BOOL_FIELDS = ("snake", "resident", "b_first", "paired_l1", "k_stagger")


class MatmulChoices(CubeSearchSpace[Matmul, MatmulTiling]):
    """The part of `MatmulSpace` that generates and filters tilings."""

    tiling_type = MatmulTiling
    diversity_key = ("base_m", "base_n", "task_m", "task_n", "split_k")
    dataflow = ("resident", "cl0_buffers", "k_stagger")

    def __init__(self, problem: Matmul, context: SearchContext) -> None:
        super().__init__(problem, context, problem.transpose_a)
        self.multiples = constraints.get_base_multiples(problem)

    def validate_tiling(self, tiling: MatmulTiling) -> None:
        constraints.validate_tiling(self.problem, tiling, self.platform)

    def get_choices(self) -> FieldChoices:
        problem, multiples = self.problem, self.multiples
        max_steps = ceil_div(problem.k, self.c0)
        max_slices = (
            2 * self.context.cores if constraints.can_split_k(problem, self.platform) else 1
        )
        chunk_steps = generate_candidate_sizes(min(max_steps, _MAX_CHUNK_STEPS), dense=8)
        slot_counts = range(1, min(_MAX_L1_SLOTS, self.platform.flag_ids) + 1)
        max_n = min(problem.n, constraints.get_max_base_n(problem, self.platform))
        return {
            "base_m": self.list_tile_extents(problem.m, "L0A", multiples["base_m"]),
            "base_n": self.list_tile_extents(max_n, "L0B", multiples["base_n"]),
            "base_k": self.list_k_extents(problem.k),
            **dict.fromkeys(("step_ka", "step_kb"), chunk_steps),
            **dict.fromkeys(("al0_buffers", "cl0_buffers"), BUFFER_COUNT_CHOICES),
            **dict.fromkeys(("al1_buffers", "bl1_buffers"), slot_counts),
            "task_m": generate_candidate_sizes(problem.m, multiples["base_m"]),
            "task_n": generate_candidate_sizes(problem.n, multiples["base_n"]),
            "split_k": generate_candidate_sizes(min(max_slices, max_steps), dense=8),
            "swizzle": (None, 2, 3, 4, 6, 8, 12, 16),
            "swizzle_axis": ("m", "n"),
            "order": LOOP_ORDERS,
            "prefetch": get_args(Prefetch),
            **dict.fromkeys(_BOOL_FIELDS, BOOL_CHOICES),
            "unit_flag": list_bool_choices(self.platform.has_unit_flag),
        }

    def generate_tilings(self, genome: Genome) -> Table:
        tilings = self.generate_slot_counts(genome)
        self._generate_tiles(genome, tilings)
        self._generate_tasks(genome, tilings)
        self._generate_chunks(genome, tilings)
        row_bytes = self.problem.k * self.element_bytes * self.get_task_shape(tilings)[0]
        cached_rows = self.platform.l2_bytes // (_L2_PARTITIONS * row_bytes)
        tilings.adjust(
            swizzle=np.maximum(cached_rows, round(math.sqrt(self.context.cores))),
            prefetch=get_args(Prefetch).index("across_tiles"),
            k_stagger=True,
        )
        self.canonicalize(tilings)
        return tilings.table

    def get_default_penalty(self, tilings: TilingTable) -> Column:
        """Penalize `resident`, which becomes illegal if a user shrinks the default's L1 slots."""
        return np.where(tilings.resident, _RESIDENT_DEFAULT_PENALTY, 1)

    def _generate_tiles(self, genome: Genome, tilings: TilingTable) -> None:
        """Choose base_n, base_m and base_k: powers of two, which align copies, or even splits."""
        problem, multiples = self.problem, self.multiples

        def align_extent(extent: Column, length: int, multiple: int) -> Column:
            power_of_two = np.ldexp(0.5, np.frexp(extent)[1])
            is_aligned = genome.choose_bool(0.5) & (extent < length)
            return np.where(is_aligned, power_of_two, balance_tile_length(length, extent, multiple))

        max_n = self.get_max_extent(tilings, "L0B", multiples["base_m"])
        max_n = np.minimum(
            max_n, min(constraints.get_max_base_n(problem, self.platform), _MAX_GENERATED_BASE_N)
        )
        n = self.choose_tile_extent(genome, problem.n, max_n, multiples["base_n"])
        tilings.adjust(base_n=align_extent(n, problem.n, multiples["base_n"]))
        max_m = self.get_max_extent(tilings, "L0A", tilings.base_n)
        m = self.choose_tile_extent(genome, problem.m, max_m, multiples["base_m"])
        tilings.adjust(base_m=align_extent(m, problem.m, multiples["base_m"]))
        max_k = self.choose_max_base_k(genome, tilings, multiples["base_m"])
        tilings.adjust(base_k=align_extent(max_k, problem.k, self.c0))

    def _generate_tasks(self, genome: Genome, tilings: TilingTable) -> None:
        """Choose tasks of one tile, of a slice of K, or of several tiles that share an operand."""
        problem = self.problem
        m_tiles = ceil_div_columns(problem.m, tilings.base_m)
        n_tiles = ceil_div_columns(problem.n, tilings.base_n)
        is_resident, is_m_outer = genome.choose_bool(0.25), genome.choose_bool(0.5)
        splits_k = genome.choose_bool(0.4 * constraints.can_split_k(problem, self.platform))
        outer_tiles = np.where(
            is_resident, np.where(is_m_outer, m_tiles, n_tiles), m_tiles * n_tiles
        )
        split_count = self.choose_split_count(genome, problem.matrix_count * outer_tiles)
        inner_split_count = np.where(splits_k, 1, split_count)
        tilings.adjust(
            resident=is_resident,
            order=np.where(is_m_outer, M_OUTER, 1 - M_OUTER),
            task_m=(is_resident & ~is_m_outer)
            * np.ceil(m_tiles / inner_split_count)
            * tilings.base_m,
            task_n=(is_resident & is_m_outer)
            * np.ceil(n_tiles / inner_split_count)
            * tilings.base_n,
            split_k=np.where(splits_k, split_count, 1),
        )

    def _generate_chunks(self, genome: Genome, tilings: TilingTable) -> None:
        """Choose the chunk depth, and as many L1 slots as fit."""
        step_count = ceil_div_columns(self.get_task_shape(tilings)[2], tilings.base_k)
        steps = genome.choose_size(self.c0, _MAX_GENERATED_CHUNK_K) / tilings.base_k
        steps = np.minimum(np.exp2(np.ceil(np.log2(np.maximum(steps, 1)))), step_count)
        slot_bytes = (tilings.base_m + tilings.base_n) * steps * tilings.base_k * self.element_bytes
        bias_bytes = constraints.get_bias_bytes(self.problem, tilings.base_n)
        # Leave enough flag ids for unpaired slots, so that users can change one operand alone.
        flag_ids = self.platform.flag_ids
        max_slots = min(_MAX_L1_SLOTS, max(flag_ids // 2, 2), flag_ids)
        slots = np.clip(
            (self.context.get_budget_bytes("L1") - bias_bytes) // slot_bytes, 1, max_slots
        )
        tilings.adjust(paired_l1=2 * slots > flag_ids)
        for operand, is_outer in ("a", tilings.order == M_OUTER), ("b", tilings.order != M_OUTER):
            is_resident = is_outer & (tilings.resident > 0)
            resident_steps = np.maximum(ceil_div_columns(step_count, slots), steps)
            tilings.adjust(
                **{
                    f"step_k{operand}": np.where(is_resident, resident_steps, steps),
                    f"{operand}l1_buffers": slots,
                }
            )

    def get_task_shape(self, tilings: TilingTable) -> tuple[Column, Column, Column]:
        """Return (m, n, k) of a full task, in elements."""
        problem, step_count = self.problem, ceil_div_columns(self.problem.k, tilings.base_k)
        return (
            np.minimum(np.where(tilings.task_m, tilings.task_m, tilings.base_m), problem.m),
            np.minimum(np.where(tilings.task_n, tilings.task_n, tilings.base_n), problem.n),
            np.minimum(ceil_div_columns(step_count, tilings.split_k) * tilings.base_k, problem.k),
        )

    def canonicalize(self, tilings: TilingTable) -> None:
        problem, multiples = self.problem, self.multiples
        m, n, _ = self.get_task_shape(tilings)
        tilings.adjust(
            base_m=np.minimum(tilings.base_m, round_up_columns(m, multiples["base_m"])),
            base_n=np.minimum(tilings.base_n, round_up_columns(n, multiples["base_n"])),
        )
        max_base_k = self.shrink_tile_to_l0(tilings, multiples["base_m"])
        tilings.adjust(base_k=np.minimum(tilings.base_k, max_base_k))
        m, n, k = self.get_task_shape(tilings)
        step_count = ceil_div_columns(k, tilings.base_k)
        is_one_tile = (m <= tilings.base_m) & (n <= tilings.base_n)
        swizzle_axis_tasks = np.where(
            tilings.swizzle_axis, ceil_div_columns(problem.n, n), ceil_div_columns(problem.m, m)
        )
        tilings.adjust(
            task_m=tilings.task_m * (tilings.task_m != tilings.base_m),
            task_n=tilings.task_n * (tilings.task_n != tilings.base_n),
            split_k=ceil_div_columns(problem.k, k),
            step_ka=np.minimum(tilings.step_ka, step_count),
            step_kb=np.minimum(tilings.step_kb, step_count),
            swizzle=tilings.swizzle * (tilings.swizzle < swizzle_axis_tasks),
            order=np.where(is_one_tile, M_OUTER, tilings.order),
            resident=tilings.resident * ~is_one_tile,
        )
        tilings.adjust(
            snake=tilings.snake * (tilings.swizzle > 0),
            resident=tilings.resident * self._can_keep_resident(tilings),
        )
        tilings.adjust(paired_l1=tilings.paired_l1 * (tilings.resident == 0))
        # Paired slots need equal fields. Copying in both directions respects a pin on either.
        for a_field, b_field in (("step_ka", "step_kb"), ("al1_buffers", "bl1_buffers")):
            for source, target in ((a_field, b_field), (b_field, a_field)):
                columns = getattr(tilings, source), getattr(tilings, target)
                tilings.adjust(**{target: np.where(tilings.paired_l1, *columns)})

    def _can_keep_resident(self, tilings: TilingTable) -> Mask:
        """Return where the L1 slots of the outer loop's operand hold a task's entire K slice."""
        a_steps = tilings.step_ka * tilings.al1_buffers
        b_steps = tilings.step_kb * tilings.bl1_buffers
        steps: Column = np.where(tilings.order == M_OUTER, a_steps, b_steps)
        return steps * tilings.base_k >= self.get_task_shape(tilings)[2]

    def find_violations(self, tilings: TilingTable) -> Mapping[str, Mask]:
        l1_flags = tilings.al1_buffers + tilings.bl1_buffers * (tilings.paired_l1 == 0)
        flag_count = np.maximum(l1_flags, np.maximum(count_l0_slots(tilings), tilings.cl0_buffers))
        overflows_slots = (tilings.resident > 0) & ~self._can_keep_resident(tilings)
        bias_bytes = constraints.get_bias_bytes(self.problem, tilings.base_n)
        return {
            "the size of the bias table": bias_bytes > self.platform.bias_table_bytes,
            "the number of flag ids": flag_count > self.platform.flag_ids,
            "the rule that a resident operand's slots hold all of K": overflows_slots,
        }

    def get_l1_slot_sizes(self, tilings: TilingTable) -> tuple[Column, Column]:
        return constraints.get_l1_slot_sizes(tilings)

    def compute_buffer_bytes(self, tilings: TilingTable) -> Mapping[str, Column]:
        sizes = dict(super().compute_buffer_bytes(tilings))
        sizes["L1"] = sizes["L1"] + constraints.get_bias_bytes(self.problem, tilings.base_n)
        return sizes
