"""An indirect encoding of tilings: genes in [0, 1) that a search space decodes into choices."""

from collections.abc import Sequence

import numpy as np

from cubesim.tiling.search.columns import Column, ColumnLike, Mask, Table


class Genome:
    """The genes of a population, as [gene, individual]. Every `choose` method consumes one gene.

    Attributes:
        individual_count: The length of every column.
    """

    def __init__(self, genes: Table) -> None:
        self._genes, self.individual_count, self._used_count = genes, genes.shape[1], 0

    def choose_fraction(self) -> Column:
        self._used_count += 1
        gene: Column = self._genes[self._used_count - 1]
        return gene

    def choose_value(self, values: Sequence[float]) -> Column:
        """Choose uniformly from `values`. Repeat a value to make it more probable."""
        return np.array(values, np.float64)[(self.choose_fraction() * len(values)).astype(np.intp)]

    def choose_bool(self, probability: float) -> Mask:
        """Choose True with `probability`, and for the largest genes."""
        return self.choose_fraction() >= 1 - probability

    def choose_size(self, minimum: ColumnLike, maximum: ColumnLike) -> Column:
        """Choose a real number on a logarithmic scale, with a density that rises to `maximum`."""
        size: Column = minimum * np.divide(maximum, minimum) ** np.sqrt(self.choose_fraction())
        return size
