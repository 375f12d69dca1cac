"""The base class of the cube operators' search spaces: L0 sizing and the chip-level cost model."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from cubesim.platforms.dtypes import (
    ACCUMULATOR_BYTES,
    FRACTAL_LINES,
    get_block_elements,
    get_element_bytes,
)
from cubesim.platforms.isa_limits import MAX_MMAD_EXTENT
from cubesim.tiling.cube.constraints import (
    compute_l0_bytes,
    compute_l1_bytes,
    get_l0_format,
)
from cubesim.tiling.cube.tiling import CubeTiling, count_l0_slots
from cubesim.tiling.search.columns import (
    Column,
    ColumnLike,
    Mask,
    TilingTable,
    compute_p_norm,
    generate_candidate_sizes,
    round_down_columns,
    round_up_columns,
    stack_columns,
)
from cubesim.tiling.search.cost_model.cube_pipeline import PipelineModel
from cubesim.tiling.search.cost_model.workload import CostPrediction, CostTotals
from cubesim.tiling.search.genome import Genome
from cubesim.tiling.search.space import SearchContext, SearchSpace

BUFFER_COUNT_CHOICES = (1, 2)
BOOL_CHOICES = (False, True)
LOOP_ORDERS = ("n_outer", "m_outer")

# Gene values. Most fast tilings double-buffer, and give every core a few equal tasks.
_SLOT_COUNT_GENES = (1, *[2] * 11)
_TASKS_PER_CORE_GENES = (64, 16, 8, 6, 4, 3, 2, 2, 1, 1, 1, 1, 1, 0.7, 0.5, 0.35, 0.2, 0.1)
_BASE_K_FRACTION_GENES = (0, 0.25, 0.5, 0.5, 0.75, 1, 1, 1, 1, 1, 1, 1)
_EXTENT_OVERSHOOT = 1.6  # extents are drawn up to this multiple of their maximum, and clamped
# Scale factors that make two small surrogate features comparable with the others.
_FILL_DRAIN_FEATURE_SCALE, _STALL_FEATURE_SCALE = 4, 2


class CubeProblem(Protocol):
    """The problem fields that determine the cube's throughput."""

    @property
    def dtype(self) -> str: ...
    @property
    def hf32(self) -> bool: ...


class CubeSearchSpace[ProblemT: CubeProblem, TilingT: CubeTiling = CubeTiling](
    SearchSpace[ProblemT, TilingT]
):
    """A search space whose tilings extend `CubeTiling`."""

    buffers = ("L0A", "L0B", "L0C", "L1")
    preferred_values = frozendict(
        {
            **dict.fromkeys(("al0_buffers", "al1_buffers", "bl1_buffers"), 2),
            **dict.fromkeys(("running_parity", "unit_flag"), True),
            **dict.fromkeys(("taps_h", "taps_w"), None),
            "split_w": False,
        }
    )

    def __init__(self, problem: ProblemT, context: SearchContext, transposes_a: bool) -> None:
        super().__init__(problem, context)
        self.l0_format = get_l0_format(problem.dtype, transposes_a, context.platform)
        self.c0 = get_block_elements(problem.dtype)
        self.element_bytes = get_element_bytes(problem.dtype)
        self.pipeline = PipelineModel(
            context.platform, context.coefficients, problem.dtype, problem.hf32
        )

    @abstractmethod
    def get_l1_slot_sizes(self, tilings: TilingTable) -> tuple[Column, Column]:
        """Return the elements in one L1 slot of A, and in one of B."""

    def compute_buffer_bytes(self, tilings: TilingTable) -> Mapping[str, Column]:
        l0_bytes = compute_l0_bytes(tilings, self.l0_format)
        l1_bytes = compute_l1_bytes(tilings, self.get_l1_slot_sizes(tilings), self.problem.dtype)
        return dict(zip(self.buffers, (*l0_bytes, l1_bytes), strict=True))

    def list_tile_extents(
        self, length: int, buffer: str, multiple: int = FRACTAL_LINES
    ) -> Sequence[int]:
        """Return the candidates for base_m (`buffer` "L0A") or base_n ("L0B") along `length`."""
        get_budget = self.context.get_budget_bytes
        operand_limit = get_budget(buffer) // (self.c0 * self.element_bytes)
        l0c_limit = get_budget("L0C") // (ACCUMULATOR_BYTES * FRACTAL_LINES)
        max_extent = min(length, operand_limit, l0c_limit, MAX_MMAD_EXTENT - multiple)
        return generate_candidate_sizes(max_extent, multiple)

    def list_k_extents(self, length: int) -> Sequence[int]:
        """Return the candidates for base_k, for a K of `length` elements."""
        budget_bytes = min(map(self.context.get_budget_bytes, ("L0A", "L0B")))
        max_k = min(
            length, budget_bytes // (FRACTAL_LINES * self.element_bytes), MAX_MMAD_EXTENT - self.c0
        )
        return generate_candidate_sizes(max_k, self.c0, dense=16)

    def shrink_tile_to_l0(self, tilings: TilingTable, m_multiple: int = FRACTAL_LINES) -> Column:
        """Shrink base_m to fit L0C, and return the largest base_k that then fits L0A and L0B."""
        get_budget = self.context.get_budget_bytes
        # Make both slot counts equal. Copying in both directions respects a pin on either.
        tilings.adjust(bl0_buffers=tilings.al0_buffers)
        tilings.adjust(al0_buffers=tilings.bl0_buffers)
        n = round_up_columns(tilings.base_n, FRACTAL_LINES)
        max_m = get_budget("L0C") / (ACCUMULATOR_BYTES * tilings.cl0_buffers * n)
        tilings.adjust(base_m=np.minimum(tilings.base_m, round_down_columns(max_m, m_multiple)))
        m = round_up_columns(tilings.base_m, FRACTAL_LINES)
        k_bytes = count_l0_slots(tilings) * self.element_bytes  # per line and element of K
        a_k = round_down_columns(get_budget("L0A") / m / k_bytes, self.l0_format.a_k_multiple)
        return np.minimum(a_k, round_down_columns(get_budget("L0B") / n / k_bytes, self.c0))

    def generate_slot_counts(self, genome: Genome) -> TilingTable:
        """Return new tilings with their slot counts and the unit flag chosen."""
        tilings, flag_ids = self.make_table(genome.individual_count), self.platform.flag_ids
        l0_slots = np.minimum(genome.choose_value(_SLOT_COUNT_GENES), flag_ids)
        tilings.adjust(
            al0_buffers=l0_slots,
            bl0_buffers=l0_slots,
            cl0_buffers=np.minimum(genome.choose_value(BUFFER_COUNT_CHOICES), flag_ids),
            al1_buffers=genome.choose_value(_SLOT_COUNT_GENES),
            bl1_buffers=genome.choose_value(_SLOT_COUNT_GENES),
            unit_flag=self.platform.has_unit_flag and self.context.scope != "vendor",
        )
        return tilings

    def choose_tile_extent(
        self,
        genome: Genome,
        length: ColumnLike,
        max_extent: ColumnLike,
        multiple: int = FRACTAL_LINES,
    ) -> Column:
        """Choose base_m or base_n. The largest that `length` and `max_extent` allow is frequent."""
        max_extent = round_down_columns(np.minimum(max_extent, MAX_MMAD_EXTENT), multiple)
        max_extent = np.minimum(max_extent, round_up_columns(length, multiple))
        extent = genome.choose_size(multiple, np.multiply(max_extent, _EXTENT_OVERSHOOT))
        return np.minimum(round_down_columns(extent, multiple), max_extent)

    def get_max_extent(self, tilings: TilingTable, buffer: str, other_extent: ColumnLike) -> Column:
        """Return the largest tile extent that fits `buffer` and, beside `other_extent`, L0C."""
        get_budget = self.context.get_budget_bytes
        k_bytes = self.l0_format.a_k_multiple * self.element_bytes * count_l0_slots(tilings)
        l0c_elements = get_budget("L0C") / (ACCUMULATOR_BYTES * tilings.cl0_buffers)
        return np.minimum(get_budget(buffer) / k_bytes, l0c_elements / other_extent)

    def choose_split_count(self, genome: Genome, task_count: ColumnLike) -> Column:
        """Choose into how many parts to split each of `task_count` tasks, to occupy the cores."""
        total = np.ceil(self.context.cores * genome.choose_value(_TASKS_PER_CORE_GENES))
        return np.maximum(np.floor(total / np.maximum(task_count, 1)), 1)

    def choose_max_base_k(
        self, genome: Genome, tilings: TilingTable, m_multiple: int = FRACTAL_LINES
    ) -> Column:
        """Choose an upper bound on base_k: usually all that fits L0."""
        max_k = np.minimum(self.shrink_tile_to_l0(tilings, m_multiple), MAX_MMAD_EXTENT)
        return round_down_columns(max_k * genome.choose_value(_BASE_K_FRACTION_GENES), self.c0)

    def estimate_reuse(
        self, core_reads: ColumnLike, total_reads: ColumnLike
    ) -> tuple[Column, Column]:
        """Estimate an `OperandStream`'s `miss_rate` and `sharing_cores`.

        One core reads a byte of the operand `core_reads` times, and all cores `total_reads` times.
        """
        reads: Column = np.clip(core_reads, 1, np.maximum(total_reads, 1))
        return self.context.is_cold / reads, np.clip(total_reads / reads, 1, self.context.cores)

    def combine_task_costs(
        self,
        task_counts: Column,
        task_costs: CostTotals,
        fill_drain_cycles: Column,
        zeroing_cycles: ColumnLike,
        is_exact: Mask,
        core_count: Column,
    ) -> CostPrediction:
        """Combine the costs of tasks into a prediction for the entire kernel.

        Args:
            task_counts: The weighted task count, indexed [*task class, core, tiling]. A task class
                is three booleans: whether the task is the last along each of three axes.
            task_costs: The cost of one task, broadcastable to [*task class, tiling].
            fill_drain_cycles: A core's cycles before its first Mmad and after its last.
            zeroing_cycles: The cycles to zero the output first, or 0.
            is_exact: Where `task_costs` counts exactly the kernel's work, so that the busiest pipe
                gives a lower bound. Elsewhere the bound is the compute roofline.
            core_count: The number of launched cores.
        """
        platform, context = self.platform, self.context
        core_cycles = _sum_per_core(task_counts, task_costs.cycles).max(axis=0)
        cube_cycles_by_core = _sum_per_core(task_counts, task_costs.cube_cycles)
        cube_cycles = cube_cycles_by_core.max(axis=0)
        load_cycles = _sum_per_core(task_counts, task_costs.min_load_cycles).max(axis=0)
        chip_task_counts = task_counts.sum(axis=3, keepdims=True)

        def sum_over_chip(costs: Column) -> Column:
            total: Column = _sum_per_core(chip_task_counts, costs)[0]
            return total

        gm_cycles = context.memory_cycles
        missed_bytes = context.is_cold * gm_cycles * platform.gm_bytes_per_cycle
        l2_bytes = sum_over_chip(task_costs.read_bytes) + missed_bytes * platform.l2_fill_factor
        l2_cycles = l2_bytes / platform.l2_bytes_per_cycle
        write_cycles = sum_over_chip(task_costs.written_bytes) / platform.l2_write_bytes_per_cycle
        stalled_cycles = (
            core_cycles + fill_drain_cycles + gm_cycles * context.coefficients.gm_stall_fraction
        )
        stalled_cycles = stalled_cycles + write_cycles * context.coefficients.write_stall_fraction
        stalled_cycles = stalled_cycles + l2_cycles * context.coefficients.read_stall_fraction
        cycles = compute_p_norm(stalled_cycles, l2_cycles, write_cycles, gm_cycles) + zeroing_cycles
        bound = self._compute_lower_bound(cube_cycles_by_core, load_cycles, zeroing_cycles)
        features = stack_columns(
            cube_cycles,
            load_cycles,
            sum_over_chip(task_costs.copy_cycles) / context.cores,
            sum_over_chip(task_costs.write_cycles) / context.cores,
            l2_cycles,
            write_cycles,
            _FILL_DRAIN_FEATURE_SCALE * fill_drain_cycles,
            _STALL_FEATURE_SCALE * (core_cycles - np.maximum(cube_cycles, load_cycles)),
            sum_over_chip(task_costs.exposed_cycles) / context.cores,
        )
        return CostPrediction(
            cycles=cycles,
            min_cycles=np.maximum(bound * is_exact, context.compute_cycles),
            core_count=np.maximum(core_count, 1),
            min_core_count=np.maximum(core_count, 1),
            instructions=sum_over_chip(task_costs.instructions),
            features=features / np.maximum(cycles, 1),
        )

    def _compute_lower_bound(
        self, cube_cycles_by_core: Column, load_cycles: Column, zeroing_cycles: ColumnLike
    ) -> Column:
        """Return a lower bound in cycles: the busiest pipe plus the latencies before and after it.

        With a cold L2, the first copy of at least one active core misses.
        """
        platform = self.platform
        max_busy = np.maximum(cube_cycles_by_core.max(axis=0), load_cycles)
        bound = max_busy + min(platform.l2_latency_cycles, platform.gm_latency_cycles)
        if self.context.is_cold:
            min_busy = np.where(cube_cycles_by_core > 0, cube_cycles_by_core, max_busy).min(axis=0)
            bound = np.maximum(bound, min_busy + platform.gm_latency_cycles)
        bound += platform.load_latency_cycles + platform.write_latency_cycles
        bound = np.floor(bound + (zeroing_cycles > 0) * platform.sync_all_cycles)
        return np.where(max_busy > 0, bound, 0)

    def estimate_zeroing_cycles(
        self, size_bytes: float, bytes_per_cycle: float, core_count: Column
    ) -> Column:
        """Estimate the cycles to zero `size_bytes` of GM, including the barrier."""
        platform = self.platform
        rate = np.minimum(
            platform.l2_write_bytes_per_cycle, np.maximum(core_count, 1) * bytes_per_cycle
        )
        return size_bytes / rate + platform.write_latency_cycles + platform.sync_all_cycles


def list_bool_choices(allow_true: bool) -> tuple[bool, ...]:
    return BOOL_CHOICES if allow_true else (False,)


def _sum_per_core(task_counts: Column, costs: Column) -> Column:
    """Sum `costs` over the three task-class axes, giving an array of shape [core, tiling]."""
    costs = np.broadcast_to(costs, task_counts[:, :, :, 0].shape)
    totals: Column = np.einsum("smict,smit->ct", task_counts, costs)
    return totals
