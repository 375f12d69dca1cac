"""Batch Bayesian optimization over the candidates of an evolutionary search.

1. Evolution on the analytical cost model generates a pool of candidates.
2. Every round fits a Gaussian process to the results so far, simulates the batch with the smallest
   lower confidence bounds, and adds neighbours of the best tilings to the pool. A candidate whose
   analytical lower bound cannot beat the incumbent is pruned.
3. The rest of the budget goes to tilings that reserve fewer bytes, for the Pareto front.

Budgets and evaluation costs are in simulated instructions, which makes the search deterministic.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from cubesim.platforms.support.errors import TilingError
from cubesim.tiling.search.columns import Column, Indices, Mask
from cubesim.tiling.search.population import (
    Population,
    concatenate_candidates,
    select_best_per_dataflow,
    select_top_k,
)
from cubesim.tiling.search.space import SearchSpace
from cubesim.tiling.search.surrogate import GaussianProcess

# The host time to set up a simulation, expressed as an equivalent number of instructions.
_SETUP_INSTRUCTIONS, _SETUP_INSTRUCTIONS_PER_CORE = 8_000, 1_000

_DEFAULT_EVALUATION_COUNT, _MIN_EVALUATION_COUNT = 14, 4
_MIN_DEFAULT_BUDGET, _MAX_DEFAULT_BUDGET = 1_400_000, 30_000_000
_COST_SAMPLE_SIZE = 20  # top candidates whose median evaluation cost sets the default budget
_EXHAUSTIVE_BUDGET_FACTOR = 10  # a default budget may grow this much to cover the entire space
_GENERATION_COUNT = 3
_MAX_GENERATION_FACTOR = 5  # a larger budget multiplies the generation count by up to this
_TARGET_ROUND_COUNT = 3
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 2, 48
_SHORTLIST_SIZE, _SHORTLIST_PER_NICHE, _NEIGHBOURS_PER_NICHE = 250, 3, 20
_EXPLORATION_COUNT = 400  # random candidates on the shortlist
_MAX_EXPLORATION_SLOWDOWN = 1.35  # their predicted cycles relative to the best prediction
_ELITE_COUNT, _NEIGHBOUR_COUNT = 6, 700
_MAX_TRAINING_SAMPLES = 160
_CONFIDENCE_DEVIATIONS = 2.2
_PARETO_BYTE_FRACTIONS = (0.7, 0.5, 0.3, 0.15)  # of the best tiling's buffer bytes
_PARETO_BUDGET_FRACTION = 0.08
_MAX_REJECTIONS = 2000


class Evaluation(NamedTuple):
    """The result of simulating one tiling."""

    cycles: float  # including the launch
    instructions: int


class TilingSearch[ProblemT, TilingT]:
    """One search of one space.

    Args:
        space: The tilings to search.
        evaluate: Starts simulating a batch, and returns a lazy iterable of the results.
        validate: Raises TilingError for a legal tiling that the caller does not accept.

    Attributes:
        budget: The instructions allowed.
        spent: The instructions used, including the setup of every simulation.
        is_exhaustive: Whether every tiling was simulated or pruned by its lower bound.
    """

    def __init__(
        self,
        space: SearchSpace[ProblemT, TilingT],
        evaluate: Callable[[Sequence[TilingT]], Iterable[Evaluation]],
        validate: Callable[[TilingT], None],
    ) -> None:
        self.population, self._evaluate, self._validate = Population(space), evaluate, validate
        self.budget = self.spent = self._rejection_count = 0
        self.is_exhaustive = False
        self._setup_cost = _SETUP_INSTRUCTIONS + _SETUP_INSTRUCTIONS_PER_CORE * space.context.cores
        self._best_cycles = space.context.cycles_to_beat
        self._evaluated: list[int] = []  # candidate indices, in order of evaluation

    def run(self, seed_tiling: TilingT, budget: int | None) -> None:
        """Try to beat `cycles_to_beat`. If that is infinite, one tiling runs at any `budget`."""
        population = self.population
        self._pool = population.evolve(population.initialize(seed_tiling), _GENERATION_COUNT)
        if not len(self._pool.cycles):
            return
        default_budget = self._compute_default_budget()
        self.budget = default_budget if budget is None else budget
        factor = min(math.sqrt(self.budget / default_budget), _MAX_GENERATION_FACTOR)
        self._pool = population.evolve(self._pool, round((factor - 1) * _GENERATION_COUNT))
        # NaN until a candidate is simulated, and infinite if it is rejected.
        self._simulated_cycles: Column = np.full(len(self._pool.cycles), np.nan)
        self._is_neighbour: Mask = np.zeros(len(self._pool.cycles), np.bool_)
        while self._run_round(self.budget * (1 - _PARETO_BUDGET_FRACTION)):
            pass
        self._extend_pareto_front()
        if population.is_enumerated:
            self._exhaust_space(may_raise_budget=budget is None)

    @property
    def _evaluation_costs(self) -> Column:
        """The predicted instructions that simulating a candidate charges to the budget."""
        return self._pool.instructions + self._setup_cost

    def _compute_default_budget(self) -> int:
        top = select_top_k(self._pool.cycles, self._pool.niche, _COST_SAMPLE_SIZE, 1)
        cost = float(np.median(self._evaluation_costs[top]))
        budget = min(
            max(_DEFAULT_EVALUATION_COUNT * cost, _MIN_DEFAULT_BUDGET), _MAX_DEFAULT_BUDGET
        )
        return round(max(budget, _MIN_EVALUATION_COUNT * cost))

    def _exhaust_space(self, may_raise_budget: bool) -> None:
        """Simulate the remaining candidates of an enumerated space while the budget lasts."""
        required = self.spent + self._evaluation_costs[self._find_eligible(math.inf)].sum()
        if may_raise_budget and required <= _EXHAUSTIVE_BUDGET_FACTOR * self.budget:
            self.budget *= 2 * _EXHAUSTIVE_BUDGET_FACTOR  # doubled, as `required` is a prediction
        while self._run_round(self.budget):
            pass
        self.is_exhaustive = not len(self._find_eligible(math.inf))

    def _find_eligible(self, max_cost: float) -> Indices:
        """Return the unevaluated candidates within `max_cost` that the lower bound cannot prune."""
        may_win = np.isnan(self._simulated_cycles) & (self._pool.min_cycles < self._best_cycles)
        return np.flatnonzero(may_win & (self._evaluation_costs <= max_cost))

    def _run_round(self, spending_limit: float) -> bool:
        """Select and simulate one batch. Return False if no candidate is eligible."""
        remaining = spending_limit - self.spent
        max_cost = remaining if self._best_cycles < math.inf else math.inf
        if max_cost < self._setup_cost or self._rejection_count > _MAX_REJECTIONS:
            return False
        shortlist = self._make_shortlist(self._find_eligible(max_cost))
        if not len(shortlist):
            return False
        batch = self._select_batch(shortlist, remaining)
        evaluations = self._evaluate(list(batch.values()))
        self._add_neighbours(list(batch))  # overlaps with the simulations on other threads
        self._record_results(batch, evaluations)
        return True

    def _select_batch(self, shortlist: Indices, remaining: float) -> dict[int, TilingT]:
        """Greedily minimize the acquisition function, and return tilings by candidate index."""
        training = self._select_training_samples()
        pool_indices = np.concatenate([training, shortlist])
        candidates, costs = self._pool.take(pool_indices), self._evaluation_costs[pool_indices]
        evaluation_count = self.budget / float(np.median(costs))
        round_count = (
            _TARGET_ROUND_COUNT * max(evaluation_count / _DEFAULT_EVALUATION_COUNT, 1) ** 0.5
        )
        per_round = evaluation_count / round_count
        batch_size = min(max(2 * round(per_round / 2), _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
        surrogate = GaussianProcess(candidates, len(training) + batch_size)
        for index, cycles in enumerate(self._simulated_cycles[training]):
            surrogate.add_observation(index, max(cycles, 1) / candidates.cycles[index])
        batch: dict[int, TilingT] = {}
        is_available = np.arange(len(pool_indices)) >= len(training)
        while len(batch) < batch_size:
            if batch or self._best_cycles < math.inf:  # the first result may exceed the budget
                is_available &= costs <= remaining
            if not is_available.any():
                break
            ratios = surrogate.compute_lower_confidence_bound(_CONFIDENCE_DEVIATIONS)
            index = int(np.where(is_available, candidates.cycles * ratios, np.inf).argmin())
            is_available[index] = False
            if tiling := self._decode_if_valid(pool_indices[index]):
                batch[pool_indices[index]] = tiling
                remaining -= costs[index]
                surrogate.add_pending(index)
        return batch

    def _select_training_samples(self) -> Indices:
        """Return the fastest and the most recent of the simulated candidates."""
        evaluated, half = np.array(self._evaluated, np.intp), _MAX_TRAINING_SAMPLES // 2
        fastest = np.argsort(self._simulated_cycles[evaluated[:-half]], kind="stable")[:half]
        return np.concatenate([evaluated[fastest], evaluated[-half:]])

    def _make_shortlist(self, eligible: Indices) -> Indices:
        """Return the best-predicted candidates and neighbours, plus a random sample."""
        pool, selections = self._pool, []
        neighbours = eligible[self._is_neighbour[eligible]]
        for subset, quota in (eligible, _SHORTLIST_PER_NICHE), (neighbours, _NEIGHBOURS_PER_NICHE):
            top = select_top_k(pool.cycles[subset], pool.niche[subset], _SHORTLIST_SIZE, quota)
            selections.append(subset[top])
        selections.append(select_best_per_dataflow(pool, eligible))
        near_best = eligible[pool.cycles[eligible] <= _MAX_EXPLORATION_SLOWDOWN * pool.cycles.min()]
        rng = np.random.default_rng(len(self._evaluated))
        selections.append(rng.permutation(near_best)[:_EXPLORATION_COUNT])
        return np.unique(np.concatenate(selections))

    def _add_neighbours(self, pending: list[int]) -> None:
        """Add mutations of the fastest simulated candidates and of the first `pending` ones."""
        if self.population.is_enumerated or not pending:
            return
        elite = sorted(self._evaluated, key=lambda index: self._simulated_cycles[index])
        parents = self._pool.table[:, elite[:_ELITE_COUNT] + pending[:_ELITE_COUNT]]
        offspring = self.population.mutate(parents, _NEIGHBOUR_COUNT)
        self._pool = concatenate_candidates([self._pool, offspring])
        count = len(offspring.cycles)
        self._simulated_cycles = np.append(self._simulated_cycles, np.full(count, np.nan))
        self._is_neighbour = np.append(self._is_neighbour, np.ones(count, np.bool_))

    def _extend_pareto_front(self) -> None:
        """Simulate the best-predicted tiling under several fractions of the incumbent's bytes."""
        if not self._evaluated:
            return
        pool, costs, remaining = self._pool, self._evaluation_costs, self.budget - self.spent
        best_bytes = pool.total_bytes[np.nanargmin(self._simulated_cycles)]
        batch: dict[int, TilingT] = {}
        for fraction in _PARETO_BYTE_FRACTIONS:
            fits = (pool.total_bytes <= fraction * best_bytes) & (costs <= remaining)
            index = int(np.where(fits, pool.cycles, np.inf).argmin())
            is_new = fits[index] and np.isnan(self._simulated_cycles[index]) and index not in batch
            if is_new and (tiling := self._decode_if_valid(index)):
                batch[index] = tiling
                remaining -= costs[index]
        self._record_results(batch, self._evaluate(list(batch.values())))

    def _decode_if_valid(self, index: int) -> TilingT | None:
        """Return the candidate at `index` as a tiling, or mark it as rejected and return None."""
        space = self.population.space
        tiling = space.decode_tiling(self._pool.table[:, index])
        try:
            space.validate_tiling(tiling)
            self._validate(tiling)
        except TilingError as error:
            self._simulated_cycles[index] = np.inf
            self._rejection_count += 1
            self.population.rejection_counts[error.violations[0]] += 1
            return None
        return tiling

    def _record_results(self, indices: Iterable[int], evaluations: Iterable[Evaluation]) -> None:
        for index, evaluation in zip(indices, evaluations, strict=True):
            self._simulated_cycles[index] = evaluation.cycles
            self._best_cycles = min(self._best_cycles, evaluation.cycles)
            self.spent += evaluation.instructions + self._setup_cost
            self._evaluated.append(index)
