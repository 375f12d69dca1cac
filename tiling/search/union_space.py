"""The union of two search spaces that differ in one boolean field."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import numpy.typing as npt

from cubesim.tiling.search.columns import Column, Mask, Table, TilingTable
from cubesim.tiling.search.cost_model.workload import CostPrediction
from cubesim.tiling.search.genome import Genome
from cubesim.tiling.search.space import FieldChoices, SearchSpace


class UnionSpace[ProblemT, TilingT](SearchSpace[ProblemT, TilingT]):
    """Dispatches every tiling to one of two subspaces, by the value of the field `selector`.

    It is for a field that changes the kernel so much that both values need separate cost models.
    """

    def __init__(
        self,
        selector: str,
        if_false: SearchSpace[ProblemT, TilingT],
        if_true: SearchSpace[ProblemT, TilingT],
        **preferred_values: bool,
    ) -> None:
        self.tiling_type, self.buffers = if_true.tiling_type, if_true.buffers
        self.diversity_key = (*if_true.diversity_key, selector)
        self.dataflow = (*if_true.dataflow, selector)
        self.preferred_values = {**if_true.preferred_values, **preferred_values}
        super().__init__(if_true.problem, if_true.context)
        self._selector, self._subspaces = selector, (if_false, if_true)

    def get_choices(self) -> FieldChoices:
        if_false, if_true = (subspace.get_choices() for subspace in self._subspaces)
        merged = {
            name: list(dict.fromkeys([*values, *if_false.get(name, ())]))
            for name, values in if_true.items()
        }
        return merged | {self._selector: (False, True)}

    def list_subspaces(self) -> Sequence[SearchSpace[ProblemT, TilingT]]:
        return [leaf for subspace in self._subspaces for leaf in subspace.list_subspaces()]

    def generate_tilings(self, genome: Genome) -> Table:
        return self._subspaces[1].generate_tilings(genome)

    def canonicalize(self, tilings: TilingTable) -> None:
        for subspace, mask, subset in self._partition(tilings):
            subspace.canonicalize(subset)
            tilings.table[:, mask] = subset.table

    def balance_tiles(self, tilings: TilingTable) -> None:
        for subspace, mask, subset in self._partition(tilings):
            subspace.balance_tiles(subset)
            tilings.table[:, mask] = subset.table

    def compute_buffer_bytes(self, tilings: TilingTable) -> Mapping[str, Column]:
        return self._gather(tilings, lambda subspace, subset: subspace.compute_buffer_bytes(subset))

    def find_violations(self, tilings: TilingTable) -> Mapping[str, Mask]:
        return self._gather(tilings, lambda subspace, subset: subspace.find_violations(subset))

    def predict_cost(self, tilings: TilingTable) -> CostPrediction:
        fields = self._gather(tilings, lambda space, subset: space.predict_cost(subset)._asdict())
        return CostPrediction(**fields)

    def validate_tiling(self, tiling: TilingT) -> None:
        self._subspaces[0].validate_tiling(tiling)

    def _partition(
        self, tilings: TilingTable
    ) -> Iterator[tuple[SearchSpace[ProblemT, TilingT], Mask, TilingTable]]:
        """Yield each subspace in use, with the mask and a copy of its tilings."""
        is_true = getattr(tilings, self._selector) > 0
        for subspace, mask in zip(self._subspaces, (~is_true, is_true), strict=True):
            if mask.any() or not len(mask):
                yield subspace, mask, self.wrap_table(tilings.table.compress(mask, axis=1))

    def _gather[ScalarT: np.generic](
        self,
        tilings: TilingTable,
        evaluate: Callable[
            [SearchSpace[ProblemT, TilingT], TilingTable], Mapping[str, npt.NDArray[ScalarT]]
        ],
    ) -> dict[str, npt.NDArray[ScalarT]]:
        """Evaluate both subspaces, and merge their columns in the order of `tilings`."""
        merged: dict[str, npt.NDArray[ScalarT]] = {}
        for subspace, mask, subset in self._partition(tilings):
            for name, column in evaluate(subspace, subset).items():
                zeros = np.zeros((*column.shape[:-1], len(mask)), column.dtype)
                merged.setdefault(name, zeros)[..., mask] = column
        return merged
