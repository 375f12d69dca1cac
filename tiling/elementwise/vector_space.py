"""The base class of the vector operators' search spaces."""

from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from functools import cache

import numpy as np

from cubesim.platforms.dtypes import BLOCK_BYTES
from cubesim.platforms.support.integer_math import ceil_div, round_up
from cubesim.tiling.elementwise.constraints import MAX_TILE_ELEMENTS
from cubesim.tiling.elementwise.tiling import ElementwiseTiling
from cubesim.tiling.search.columns import Column, Mask, Table, TilingTable, generate_candidate_sizes
from cubesim.tiling.search.cost_model.vector_pipeline import VectorWorkload, predict_vector_cost
from cubesim.tiling.search.cost_model.workload import CostPrediction
from cubesim.tiling.search.genome import Genome
from cubesim.tiling.search.space import FieldChoices, SearchContext, SearchSpace

_MAX_SLOTS = 4
_TILES_PER_CORE_CHOICES = (1, 2, 3, 4, 6, 8, 16)
_CORE_COUNT_CHOICES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)


class VectorSpace[ProblemT, T: ElementwiseTiling](SearchSpace[ProblemT, T]):
    """The tilings of one problem. They are few, so subclasses describe them one at a time.

    Attributes:
        element_count: The elements that the tiles cover.
        block_elements: The multiple that `tile_elements` must be.
        tile_multiples: The multiples to which a tile is best rounded, in order of preference.
        reserved_bytes: The bytes at the end of UB that instructions use as scratch space.
        max_slots: The largest useful value of `buffers`.
    """

    buffers = ("UB",)
    diversity_key = ("tile_elements",)
    dataflow = ("buffers",)
    is_evolved = False

    element_count: int
    block_elements: int
    tile_multiples: tuple[int, ...]
    reserved_bytes: int
    max_slots = _MAX_SLOTS

    def __init__(self, problem: ProblemT, context: SearchContext) -> None:
        super().__init__(problem, context)
        self._slot_counts = range(1, min(self.max_slots, self.platform.flag_ids) + 1)
        self._get_ub_bytes = cache(self._compute_encoded_ub_bytes)

    @abstractmethod
    def compute_ub_bytes(self, tiling: T) -> int:
        """Return the bytes of the buffers plus `reserved_bytes`."""

    @abstractmethod
    def count_used_elements(self, tile_elements: int) -> int:
        """Return the elements in the largest tile that has at most `tile_elements`."""

    @abstractmethod
    def describe_workload(self, tile_elements: int) -> VectorWorkload[float]:
        """Return the kernel's work, for the cost model."""

    def balance_size(self, tile_elements: int) -> int:
        """Return a size up to `tile_elements` that needs as many tiles, but more equal ones."""
        return tile_elements

    def get_choices(self) -> FieldChoices:
        max_size = min(self.element_count, self._find_max_size(1))
        sizes = {
            round_up(size, self.block_elements)
            for multiple in self.tile_multiples
            for size in generate_candidate_sizes(max_size, multiple, dense=48)
            if size <= MAX_TILE_ELEMENTS
        }
        for slots in self._slot_counts:
            sizes.update(self._generate_even_sizes(slots))
        return {
            "tile_elements": sorted(sizes),
            "buffers": self._slot_counts,
            "stagger_banks": (False, True) if self.platform.ub_bank_groups else (False,),
        }

    def generate_tilings(self, genome: Genome) -> Table:
        """Return the smallest tiling, and even ones that are double-buffered if any fit."""
        candidates = [(self.block_elements, 1, False)]
        for slots in reversed(self._slot_counts[:2]):
            sizes = sorted(set(self._generate_even_sizes(slots)), reverse=True)
            candidates += [(size, slots, self.platform.ub_bank_groups > 0) for size in sizes]
            if sizes:
                break
        tilings = self.make_table(len(candidates))
        size_column, slot_column, stagger_column = np.array(candidates, np.float64).T
        tilings.adjust(tile_elements=size_column, buffers=slot_column, stagger_banks=stagger_column)
        return tilings.table

    def _generate_even_sizes(self, slots: int) -> Iterator[int]:
        """Yield tile sizes that fit UB and give the launched cores equal numbers of tiles."""
        max_size, cores = self._find_max_size(slots), self.context.cores
        if not max_size:
            return
        element_count = max(self.element_count, 1)
        multiple = next(size for size in self.tile_multiples if size <= max_size)
        max_size -= max_size % multiple
        min_tiles = ceil_div(element_count, max_size * cores)  # per core
        tile_counts = [count for count in _CORE_COUNT_CHOICES if count < cores]
        tiles_per_core = (*_TILES_PER_CORE_CHOICES, min_tiles, min_tiles + 1, 2 * min_tiles)
        tile_counts += [cores * count for count in tiles_per_core]
        even_sizes = (round_up(ceil_div(element_count, count), multiple) for count in tile_counts)
        for size in {min(size, max_size) for size in even_sizes}:
            yield round_up(self.balance_size(size), self.block_elements)

    def _find_max_size(self, slots: int) -> int:
        """Return the largest tile size that fits UB with any gap between banks, or 0."""
        capacity = self.platform.ub_bytes - self.platform.ub_bank_groups * BLOCK_BYTES

        def overflows_ub(size: int) -> bool:
            tiling = self.tiling_type(tile_elements=size, buffers=slots)
            return self.compute_ub_bytes(tiling) > capacity

        sizes = range(self.block_elements, MAX_TILE_ELEMENTS + 1, self.block_elements)
        return bisect_left(sizes, True, key=overflows_ub) * self.block_elements

    def canonicalize(self, tilings: TilingTable) -> None:
        sizes, inverse = np.unique(tilings.tile_elements, return_inverse=True)
        used_sizes = [self.count_used_elements(int(size)) for size in sizes]
        aligned_sizes = [round_up(size, self.block_elements) for size in used_sizes]
        tilings.adjust(tile_elements=np.array(aligned_sizes, np.float64)[inverse])

    def compute_buffer_bytes(self, tilings: TilingTable) -> Mapping[str, Column]:
        return {"UB": self._compute_required_bytes(tilings) - self.reserved_bytes}

    def find_violations(self, tilings: TilingTable) -> Mapping[str, Mask]:
        if not self.reserved_bytes:
            return {}
        is_too_large = self._compute_required_bytes(tilings) > self.platform.ub_bytes
        return {"the buffers must leave Select's scratch space in UB free": is_too_large}

    def _compute_required_bytes(self, tilings: TilingTable) -> Column:
        return np.array([self._get_ub_bytes(*fields) for fields in tilings.table.T.tolist()], float)

    def _compute_encoded_ub_bytes(self, *encoded_fields: float) -> int:
        return self.compute_ub_bytes(self.decode_tiling(np.array(encoded_fields)))

    def predict_cost(self, tilings: TilingTable) -> CostPrediction:
        sizes, inverse = np.unique(tilings.tile_elements, return_inverse=True)
        workloads = np.array([self.describe_workload(int(size)) for size in sizes], np.float64)
        columns = workloads.reshape(-1, len(VectorWorkload._fields))[inverse].T
        context = self.context
        return predict_vector_cost(
            self.platform,
            context.coefficients,
            VectorWorkload(*columns),
            tilings.buffers,
            context.is_cold,
            context.memory_cycles,
        )
