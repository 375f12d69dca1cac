"""Evolutionary search over a search space, with the analytical cost model as the fitness.

Nothing here is simulated. The result is a pool of legal candidates for `strategy` to choose from.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cubesim.tiling.search.columns import Column, Hashes, Indices, Mask, Table, hash_tilings
from cubesim.tiling.search.default import rank_default_candidates
from cubesim.tiling.search.space import SearchSpace

_MAX_ENUMERATED_SIZE = 300_000  # a space with at most this many combinations is enumerated
_PREDICTION_BATCH_SIZE = 4096  # keeps the cost model's columns in the host's cache
_INITIAL_SIZE, _OFFSPRING_COUNT = 1500, 1200
_SEED_COUNT = 300  # per subspace
_BALANCED_FRACTION = 0.75  # of new tilings, the fraction passed to `balance_tiles`
_PARENT_COUNT, _PARENTS_PER_NICHE = 60, 2
_PARENTS_PER_DATAFLOW = 6
_MAX_DATAFLOW_SLOWDOWN = 1.4  # predicted cycles relative to the best, for a competitive dataflow
_SELECTION_PRESSURE = 1.5  # above 1, higher-ranked parents have more offspring
_MUTATED_FIELDS_RANGE = (1, 3.5)  # expected number of mutated fields per offspring
_STEP_STOP_PROBABILITY = 0.5  # parameter of the geometric distribution of creep mutation steps
_TOP_K_OVERSAMPLING = 20  # `select_top_k` considers this many candidates per selected one


class CandidateTable(NamedTuple):
    """Legal tilings with their predicted costs. The last axis of every array is the tiling."""

    table: Table
    niche: Hashes  # of the fields in `SearchSpace.diversity_key`
    dataflow: Hashes
    total_bytes: Column  # reserved in all buffers
    cycles: Column  # the predicted objective: `time_us` in cycles, including the launch
    min_cycles: Column  # lower bound on the objective
    instructions: Column
    features: Table

    def take(self, indices: Indices) -> CandidateTable:
        return CandidateTable._make(array[..., indices] for array in self)


def concatenate_candidates(parts: Sequence[CandidateTable]) -> CandidateTable:
    return CandidateTable(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))


def select_top_k(scores: Column, niches: Hashes, count: int, max_per_niche: int) -> Indices:
    """Return the indices of the `count` lowest scores, with at most `max_per_niche` per niche.

    A niche exceeds that quota only if the other niches cannot fill `count`.
    """
    pool_size = _TOP_K_OVERSAMPLING * count
    threshold = np.partition(scores, pool_size)[pool_size] if len(scores) > pool_size else np.inf
    pool = np.flatnonzero(scores <= threshold)
    order = pool[np.argsort(scores[pool], kind="stable")]
    exceeds_quota = _rank_within_groups(niches[order]) >= max_per_niche
    return order[np.argsort(exceeds_quota, kind="stable")[:count]]


def select_best_per_dataflow(candidates: CandidateTable, indices: Indices) -> Indices:
    """Return the best of `indices` from distinct niches of every competitive dataflow."""
    cycles = candidates.cycles[indices]
    competitive = indices[cycles <= _MAX_DATAFLOW_SLOWDOWN * cycles.min(initial=np.inf)]
    order = competitive[np.argsort(candidates.cycles[competitive], kind="stable")]
    order = order[_rank_within_groups(candidates.niche[order] ^ candidates.dataflow[order]) == 0]
    is_within_quota: Mask = _rank_within_groups(candidates.dataflow[order]) < _PARENTS_PER_DATAFLOW
    return np.compress(is_within_quota, order)


def _rank_within_groups(groups: Hashes) -> Indices:
    """Return, for every element, the number of equal elements before it."""
    order, ranks = np.argsort(groups, kind="stable"), np.empty(len(groups), np.intp)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


class Population[ProblemT, TilingT]:
    """Generates distinct legal tilings, and records why the illegal ones were rejected.

    Attributes:
        is_enumerated: Whether the space is small enough for the initial population to cover it.
        screened_count: The number of distinct tilings generated, legal or not.
        rejection_counts: The number of illegal tilings, by the first constraint that they violate.
        min_violations: The smallest relative excess over the budget, by buffer name.
    """

    def __init__(self, space: SearchSpace[ProblemT, TilingT]) -> None:
        self.space = space
        self.is_enumerated = math.prod(map(len, space.field_values)) <= _MAX_ENUMERATED_SIZE
        self.screened_count = 0
        self.rejection_counts = Counter[str]()
        self.min_violations = dict.fromkeys(space.buffers, math.inf)
        self._rng = np.random.default_rng(0)
        self._seen_hashes: Hashes = np.zeros(0, np.uint64)  # sorted
        self._mutable_fields = np.flatnonzero([len(values) > 1 for values in space.field_values])
        # The parents for as long as no tiling is legal: those with the smallest violations.
        self._fallback_parents: Table = np.empty((len(space.field_values), 0))

    def initialize(self, seed_tiling: TilingT) -> CandidateTable:
        """Return the initial population.

        It is all of a small space. Otherwise it has the smallest tiling, `seed_tiling` with the
        pins applied, random samples, and the candidates for the default tiling.
        """
        field_values = self.space.field_values
        if self.is_enumerated:
            grids = np.meshgrid(*field_values, indexing="ij", copy=False)
            return self._screen(np.stack([grid.ravel() for grid in grids]))
        fields = range(len(field_values))
        table = np.stack([self._sample_field(field, _INITIAL_SIZE) for field in fields])
        self._balance_fraction(table)
        table[:, 0] = [values[0] for values in field_values]
        seed = self.space.encode_tilings([seed_tiling])
        table[self._mutable_fields, 1] = seed[self._mutable_fields, 0]
        ranked_tables = map(rank_default_candidates, self.space.list_subspaces())
        seeds = [ranked[:, :_SEED_COUNT] for ranked in ranked_tables]
        return self._screen(np.hstack([table, *seeds]))

    def evolve(self, candidates: CandidateTable, generation_count: int) -> CandidateTable:
        """Return `candidates` plus the offspring of `generation_count` generations."""
        for _ in range(0 if self.is_enumerated else generation_count):
            elite = select_top_k(
                candidates.cycles, candidates.niche, _PARENT_COUNT, _PARENTS_PER_NICHE
            )
            diverse = select_best_per_dataflow(candidates, np.arange(len(candidates.cycles)))
            parents = candidates.table[:, np.concatenate([elite, diverse])]
            parents = parents if parents.size else self._fallback_parents
            offspring = self.mutate(parents, _OFFSPRING_COUNT)
            candidates = concatenate_candidates([candidates, offspring])
        return candidates

    def mutate(self, parents: Table, count: int) -> CandidateTable:
        """Generate `count` offspring of `parents` (best first), and return the new legal ones."""
        ranks = self._rng.random(count) ** _SELECTION_PRESSURE * parents.shape[1]
        offspring = parents.take(ranks.astype(int), axis=1)
        # A field mutates with a probability proportional to the bits of information in it.
        bits = np.log2([len(self.space.field_values[field]) for field in self._mutable_fields])
        mutation_counts = self._rng.uniform(*_MUTATED_FIELDS_RANGE, count)
        for field, weight in zip(self._mutable_fields.tolist(), bits / bits.sum(), strict=True):
            indices = np.flatnonzero(self._rng.random(count) < mutation_counts * weight)
            offspring[field, indices] = self._mutate_field(
                field, offspring[field, indices], parents
            )
        self._balance_fraction(offspring)
        return self._screen(offspring)

    def _mutate_field(self, field: int, old_values: Column, parents: Table) -> Column:
        """Apply creep mutation (50%), random resetting (25%) or crossover (25%) to `old_values`."""
        rng, choices, count = self._rng, np.sort(self.space.field_values[field]), len(old_values)
        steps = rng.geometric(_STEP_STOP_PROBABILITY, count) * (2 * rng.integers(2, size=count) - 1)
        creep = choices[(np.searchsorted(choices, old_values) + steps) % len(choices)]
        reset = self._sample_field(field, count)
        crossover = parents[field, rng.integers(parents.shape[1], size=count)]
        operators = creep, reset, crossover, creep
        new_values: Column = np.choose(rng.integers(len(operators), size=count), operators)
        return new_values

    def _sample_field(self, field: int, count: int) -> Column:
        cumulative = self.space.sampling_weights[field].cumsum()[:-1]
        return self.space.field_values[field][np.searchsorted(cumulative, self._rng.random(count))]

    def _balance_fraction(self, table: Table) -> None:
        """Balance the first `_BALANCED_FRACTION` of the tilings in place."""
        tilings = self.space.wrap_table(table[:, : round(table.shape[1] * _BALANCED_FRACTION)])
        self.space.canonicalize(tilings)
        self.space.balance_tiles(tilings)

    def _screen(self, table: Table) -> CandidateTable:
        """Canonicalize `table`, and predict the cost of the tilings that are new and legal."""
        self.space.canonicalize(self.space.wrap_table(table))
        table = self._drop_duplicates(table)
        self.screened_count += table.shape[1]
        table = table.compress(self._check_constraints(table), axis=1)
        starts = range(0, max(table.shape[1], 1), _PREDICTION_BATCH_SIZE)
        batches = (table[:, start : start + _PREDICTION_BATCH_SIZE] for start in starts)
        return concatenate_candidates([self._predict_costs(batch) for batch in batches])

    def _drop_duplicates(self, table: Table) -> Table:
        """Return the tilings that have not been seen before, and mark them as seen."""
        hashes, first_indices = np.unique(hash_tilings(table), return_index=True)
        seen = self._seen_hashes
        is_new = np.searchsorted(seen, hashes) == np.searchsorted(seen, hashes, "right")
        self._seen_hashes = np.sort(np.concatenate([seen, hashes[is_new]]), kind="stable")
        new_indices: Indices = first_indices[is_new]
        return table.take(new_indices, axis=1)

    def _check_constraints(self, table: Table) -> Mask:
        """Return the mask of legal tilings, and count the others in `rejection_counts`."""
        is_legal, total_violation = np.ones(table.shape[1], np.bool_), np.zeros(table.shape[1])
        for constraint, violation in self.space.measure_violations(table):
            if constraint in self.min_violations:
                self.min_violations[constraint] = violation.min(
                    initial=self.min_violations[constraint]
                )
            self.rejection_counts += Counter({constraint: int(np.sum(is_legal & (violation > 0)))})
            is_legal &= violation <= 0
            total_violation += np.maximum(violation, 0)
        if table.size and not is_legal.any():
            closest = np.argsort(total_violation, kind="stable")[:_PARENT_COUNT]
            self._fallback_parents = table[:, closest]
        return is_legal

    def _predict_costs(self, table: Table) -> CandidateTable:
        space, tilings = self.space, self.space.wrap_table(table)
        cost, compute_launch = space.predict_cost(tilings), space.context.compute_launch_cycles
        return CandidateTable(
            table=table,
            niche=hash_tilings([getattr(tilings, name) for name in space.diversity_key]),
            dataflow=hash_tilings([getattr(tilings, name) for name in space.dataflow]),
            total_bytes=sum(space.compute_buffer_bytes(tilings).values(), np.zeros(table.shape[1])),
            cycles=space.context.compute_objective(cost),
            min_cycles=cost.min_cycles + compute_launch(cost.min_core_count),
            instructions=cost.instructions,
            features=cost.features,
        )
