"""The default tiling: a short evolutionary search on the analytical cost model alone.

It evolves genes, not tiling fields, so a mutation of the tile shape also resizes the K extent, the
chunks and the tasks. That converges in a few generations. The seed and the work are fixed, so the
result is the same on every host.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from cubesim.platforms.support.errors import TilingError
from cubesim.tiling.search.columns import Column, Table, hash_tilings
from cubesim.tiling.search.genome import Genome
from cubesim.tiling.search.space import SearchSpace

_MAX_GENE_COUNT = 24
_INITIAL_SIZE, _OFFSPRING_COUNT = 1200, 700
_MAX_PREDICTIONS = 320  # per generation; they take most of the time
_GENERATION_COUNT, _PARENT_COUNT = 2, 12
_MUTATION_RATE, _CROSSOVER_RATE = 0.12, 0.2  # per gene
_MIN_INITIAL_SURVIVORS = 8
_GENE_SCALES = (1, 0.5, 0.2, 0.05, 0)  # applied in turn until enough initial tilings are legal


class Generation(NamedTuple):
    """Distinct legal tilings by ascending `cycles`. The last axis of every array is the tiling."""

    genes: Table
    table: Table
    cycles: Column


def search_default_tiling[ProblemT, TilingT](space: SearchSpace[ProblemT, TilingT]) -> TilingT:
    """Return the legal tiling with the fewest predicted cycles.

    If none is legal, return the smallest, whose validation names the insufficient resource.
    """
    for fields in rank_default_candidates(space).T:
        with suppress(TilingError):
            space.validate_tiling(tiling := space.decode_tiling(fields))
            return tiling
    smallest = space.list_subspaces()[0].generate_tilings(Genome(np.zeros((_MAX_GENE_COUNT, 1))))
    return space.decode_tiling(smallest[:, 0])


def select_fastest_tiling[ProblemT, TilingT](
    space: SearchSpace[ProblemT, TilingT], tilings: Sequence[TilingT]
) -> TilingT:
    """Return the first of the legal `tilings` that has the fewest predicted cycles."""
    return tilings[int(_score_tilings(space, space.encode_tilings(tilings)).argmin())]


def rank_default_candidates[ProblemT, TilingT](space: SearchSpace[ProblemT, TilingT]) -> Table:
    """Sample every subspace, evolve the best one, and return its tilings by predicted cycles."""
    rng = np.random.Generator(np.random.PCG64(0))
    genes = rng.random((_MAX_GENE_COUNT, _INITIAL_SIZE if space.is_evolved else 1))
    subspace, population = min(
        ((subspace, _initialize(subspace, genes)) for subspace in space.list_subspaces()),
        key=lambda pair: pair[1].cycles.min(initial=np.inf),
    )
    for _ in range(_GENERATION_COUNT if space.is_evolved and len(population.cycles) else 0):
        offspring = _make_offspring(population.genes[:, :_PARENT_COUNT], rng)
        population = _add_individuals(subspace, population, offspring)
    return population.table


def _initialize[ProblemT, TilingT](
    space: SearchSpace[ProblemT, TilingT], genes: Table
) -> Generation:
    population = Generation(genes[:, :0], space.make_table(0).table, np.empty(0))
    for scale in _GENE_SCALES:
        population = _add_individuals(space, population, genes * scale)
        if len(population.cycles) >= _MIN_INITIAL_SURVIVORS or not space.is_evolved:
            break
    return population


def _make_offspring(parents: Table, rng: np.random.Generator) -> Table:
    """Apply uniform crossover and random resetting. Higher-ranked parents have more offspring."""
    ranks = np.square(rng.random((2, _OFFSPRING_COUNT))) * parents.shape[1]
    first, second = (parents.take(rank.astype(np.intp), axis=1) for rank in ranks)
    draws = rng.random(first.shape)
    crossed = np.where(draws > 1 - _CROSSOVER_RATE, second, first)
    offspring: Table = np.where(draws < _MUTATION_RATE, draws / _MUTATION_RATE, crossed)
    return offspring


def _add_individuals[ProblemT, TilingT](
    space: SearchSpace[ProblemT, TilingT], population: Generation, genes: Table
) -> Generation:
    """Return `population` plus the tilings that `genes` encode, if they are new and legal."""
    table, old_count = space.generate_tilings(Genome(genes)), len(population.cycles)
    is_legal = np.all([violation <= 0 for _, violation in space.measure_violations(table)], axis=0)
    hashes = hash_tilings(np.hstack([population.table, table[:, is_legal]]))
    first_indices = np.sort(np.unique(hashes, return_index=True)[1])[old_count:] - old_count
    indices = np.flatnonzero(is_legal)[first_indices[:_MAX_PREDICTIONS]]
    if not len(indices):
        return population
    table = table.take(indices, axis=1)
    cycles = _score_tilings(space, table)
    added = Generation(genes.take(indices, axis=1, mode="clip"), table, cycles)
    merged = [np.concatenate(arrays, axis=-1) for arrays in zip(population, added, strict=True)]
    order = np.argsort(merged[-1], kind="stable")
    return Generation._make(array[..., order] for array in merged)


def _score_tilings[ProblemT, TilingT](
    space: SearchSpace[ProblemT, TilingT], table: Table
) -> Column:
    tilings = space.wrap_table(table)
    cycles = space.context.compute_objective(space.predict_cost(tilings))
    return cycles * space.get_default_penalty(tilings)
