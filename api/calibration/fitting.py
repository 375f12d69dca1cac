"""Fit a platform's fields to measured times, by robust least squares on their logarithms."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from itertools import compress

import attrs
import numpy as np
lazy from scipy.optimize import least_squares

from cubesim.calibration.timings import MeasuredTiming, Prediction
from cubesim.cases.case import override_platform_fields
from cubesim.platforms.platform import Platform
from cubesim.simulator import Array

FieldValuesByName = Mapping[str, float]
type Bounds = tuple[float, float]  # (min, max)
type RelevanceTest = Callable[[str, MeasuredTiming], bool]

FOLD_COUNT = 5
RATE_SUFFIXES = ("_gb_per_s", "_bytes_per_cycle")
_LOSS_SCALE = 0.04  # The loss is linear beyond this residual, which limits the effect of outliers.
_BUSY_WEIGHT = 0.3  # of a pipe's busy time, relative to a total time
_PRIOR_WEIGHT = 0.04  # Keeps a field that no timing depends on at its initial value.
_MAX_CHANGE_FACTOR = 20  # in either direction
_RELATIVE_STEP = 0.1  # Finite differences need a large step, since simulated time is quantized.
_NEGLIGIBLE_DERIVATIVE, _STRONG_DERIVATIVE = 0.01, 0.1
_COST_TOLERANCE = 2e-3
_MIN_PREDICTION_US = 1e-3  # Keeps the logarithm of an idle pipe's time finite.
_STEPS_PER_ROUND = 7
_MIN_VALUES = dict.fromkeys(
    ("atomic_traffic_factor", "library_dgrad_issue_factor", "library_dgrad_load_factor"), 1
)
# These must stay below 1 after a step.
_MAX_VALUES = dict.fromkeys(("write_back_share", "l2_alias_factor", "model_hit_share"), 0.9)
_MIN_POSITIVE_VALUE = 0.001  # Replaces 0, which has no logarithm.


@attrs.frozen(kw_only=True)
class FieldFit:
    """The fitted field values, and the Jacobian of the residuals near them."""

    values: FieldValuesByName
    _problem: _LeastSquaresProblem
    _log_ratios: Array
    _jacobian: Array

    @property
    def determined_fields(self) -> list[str]:
        """The fields that some timing is sensitive to, or that the fit changed significantly."""
        has_moved = np.abs(self._log_ratios) > _RELATIVE_STEP
        return list(compress(self.values, self.find_sensitive_fields() | has_moved))

    @property
    def errors(self) -> Array:
        """The relative error of each timing's total time, in sample."""
        problem = self._problem
        log_errors = problem.compute_residuals(self._log_ratios)[: len(problem.pipes)]
        return np.asarray(np.expm1(log_errors / problem.weights)[np.equal(problem.pipes, "")])

    def find_sensitive_fields(self, held_out: Sequence[int] | Array = ()) -> Array:
        """Return a mask of the fields that affect a timing whose index is not in `held_out`."""
        is_included = ~np.isin(self._problem.timing_indices, [-1, *held_out])
        sensitivities = np.abs(self._jacobian[is_included]).max(axis=0, initial=0)
        return np.asarray(sensitivities > _NEGLIGIBLE_DERIVATIVE)

    def cross_validate(
        self, timings: Sequence[MeasuredTiming], groups: Sequence[Hashable] | None = None
    ) -> list[float]:
        """Return each timing's relative error with its fold held out. Equal groups share a fold."""
        keys = groups or range(len(timings))
        fold_by_key = {key: index % FOLD_COUNT for index, key in enumerate(dict.fromkeys(keys))}
        folds = {id(timing): fold_by_key[key] for timing, key in zip(timings, keys, strict=True)}
        training_folds = np.array([folds.get(id(timing), -1) for timing in self._problem.timings])
        updaters = [
            _make_platform_updater(self.refit_without(np.flatnonzero(training_folds == fold)))
            for fold in range(FOLD_COUNT)
        ]
        return [
            timing.predict(updaters[folds[id(timing)]](timing.case.platform)).time_us
            / (timing.measured_us or np.nan)
            - 1
            for timing in timings
        ]

    def refit_without(self, held_out: Sequence[int] | Array) -> FieldValuesByName:
        """Return a first-order estimate of the values fitted without the timings in `held_out`.

        The optimum of the linearized problem differs from the fit's, so only its shift is applied.
        """
        problem, log_ratios = self._problem, self._log_ratios

        def find_optimum(mask: Array) -> Array:
            residuals, jacobian = problem.compute_residuals(log_ratios)[mask], self._jacobian[mask]
            return problem.solve(
                lambda point: residuals + jacobian @ (point - log_ratios), jacobian, log_ratios
            )

        mask = ~np.isin(problem.timing_indices, held_out)
        shifted = log_ratios + find_optimum(mask) - find_optimum(np.ones_like(mask))
        return problem.compute_values(np.clip(shifted, *problem.limits))


def round_field_value(name: str, value: float) -> float:
    """Round `value` as a platform file stores it: to an integer, or to 4 significant digits."""
    return max(round(value), 1) if _is_integer_field(name) else float(f"{value:.4g}")


def replace_field_values(platform: Platform, values: FieldValuesByName) -> Platform:
    """Return a copy of `platform` with `values`, rounded for integer fields."""
    integers = {name: round(values[name]) for name in filter(_is_integer_field, values)}
    return override_platform_fields(platform, {**values, **integers})


def _is_integer_field(name: str) -> bool:
    return attrs.fields_dict(Platform)[name].type is int


def _make_platform_updater(values: FieldValuesByName) -> Callable[[Platform], Platform]:
    return cache(lambda platform: replace_field_values(platform, values))


def sample_within_budget(
    costs: Sequence[int], max_count: int, budget: int, min_count: int = 1
) -> list[int]:
    """Return up to `max_count` indices of `costs`, over the widest range that fits `budget`."""
    order = np.argsort(costs, kind="stable")
    while True:
        ranks = np.linspace(0, len(order) - 1, min(max_count, len(order)))
        indices = order[ranks.round().astype(int)]
        if len(order) <= min_count or np.take(costs, indices).sum() <= budget:
            return sorted(indices.tolist())
        order = order[: max(len(order) * 19 // 20, min_count)]  # Drop the costliest 5%.


def fit_platform_fields(
    timings: Sequence[MeasuredTiming],
    start: FieldValuesByName,
    weights: Sequence[float] | None = None,
    rounds: int = 2,
    bounds: Mapping[str, Bounds] = frozendict(),
    is_relevant: RelevanceTest = lambda _name, _timing: True,
) -> FieldFit:
    """Fit the fields in `start`, which are shared by the platforms of all `timings`.

    `bounds` narrows the range of a field, and must include its initial value.
    The Jacobian costs one simulation per timing and field, so it is computed once per round.
    A timing keeps its platform's value of each field for which `is_relevant` is false.
    """
    weights = [1.0] * len(timings) if weights is None else weights
    problem = _LeastSquaresProblem(timings, start, weights, bounds, is_relevant)
    log_ratios = np.zeros(len(start))
    for _ in range(rounds):
        jacobian = problem.compute_jacobian(log_ratios)
        log_ratios = problem.solve(
            problem.compute_residuals, jacobian, log_ratios, _STEPS_PER_ROUND
        )
    log_ratios = problem.reset_redundant_rates(log_ratios)
    values = problem.compute_values(log_ratios)
    return FieldFit(values=values, problem=problem, log_ratios=log_ratios, jacobian=jacobian)


class _LeastSquaresProblem:
    """The unknowns are log(value / initial value), and the residuals log(predicted / measured)."""

    def __init__(
        self,
        timings: Sequence[MeasuredTiming],
        start: FieldValuesByName,
        weights: Sequence[float],
        bounds: Mapping[str, Bounds],
        is_relevant: RelevanceTest,
    ) -> None:
        self.timings, self.names = timings, list(start)
        self.start = np.maximum(list(start.values()), _MIN_POSITIVE_VALUE)
        terms = [
            (index, pipe, time_us, weight * (_BUSY_WEIGHT if pipe else 1))
            for index, (timing, weight) in enumerate(zip(timings, weights, strict=True))
            for pipe, time_us in {"": timing.measured_us, **timing.busy_us}.items()
            if time_us
        ]
        timing_indices, self.pipes, measured_us, term_weights = zip(*terms, strict=True)
        self.measured_us, self.weights = np.array(measured_us), np.array(term_weights)
        self.timing_indices = np.array([*timing_indices, *[-1] * len(start)])  # -1 marks the prior.
        min_ratios = [_MIN_VALUES.get(name, _MIN_POSITIVE_VALUE) for name in start] / self.start
        max_ratios = [_MAX_VALUES.get(name, np.inf) for name in start] / self.start
        min_bounds, max_bounds = np.transpose([bounds.get(name, (0, np.inf)) for name in start])
        min_ratios = np.maximum(min_ratios, min_bounds / self.start)
        max_ratios = np.minimum(max_ratios, max_bounds / self.start)
        min_ratios = np.maximum(min_ratios, 1 / _MAX_CHANGE_FACTOR)
        self.limits = np.log([min_ratios, np.minimum(max_ratios, _MAX_CHANGE_FACTOR)])
        self._get_errors = cache(self._compute_errors)
        self._relevance = [[is_relevant(name, timing) for name in start] for timing in timings]
        self._predictions: dict[Hashable, Prediction] = {}

    def compute_values(self, log_ratios: Array) -> dict[str, float]:
        values = zip(self.names, self.start * np.exp(log_ratios), strict=True)
        return {name: round_field_value(name, value) for name, value in values}

    def solve(
        self,
        residuals: Callable[[Array], Array],
        jacobian: Array,
        log_ratios: Array,
        steps: int | None = None,
    ) -> Array:
        """Minimize the robust loss of `residuals` from `log_ratios`, with a fixed Jacobian."""
        min_change, max_change = self.limits - log_ratios
        bounds = np.minimum(min_change, 0), np.maximum(max_change, 0)
        solution = least_squares(
            lambda change: residuals(log_ratios + change),
            np.zeros(len(log_ratios)),
            lambda _: jacobian.copy(),  # SciPy scales it in place.
            bounds,
            loss="soft_l1",
            f_scale=_LOSS_SCALE,
            ftol=_COST_TOLERANCE,
            max_nfev=steps,
        )
        return np.asarray(log_ratios + solution.x)

    def compute_residuals(self, log_ratios: Array) -> Array:
        errors = self._get_errors(*self.compute_values(log_ratios).values())
        return np.concatenate([errors, _PRIOR_WEIGHT * log_ratios])

    def reset_redundant_rates(self, log_ratios: Array) -> Array:
        """Reset each rate whose change does not reduce the loss, as another rate is the limit."""

        def compute_loss(point: Array) -> float:
            return float(np.hypot(self.compute_residuals(point), _LOSS_SCALE).sum())

        for index, name in enumerate(self.names):
            if name.endswith(RATE_SUFFIXES):
                reset_ratios = np.where(np.arange(len(log_ratios)) == index, 0, log_ratios)
                log_ratios = min(log_ratios, reset_ratios, key=compute_loss)
        return log_ratios

    def compute_jacobian(self, log_ratios: Array) -> Array:
        values, columns = list(self.compute_values(log_ratios).values()), []
        for index, (name, value) in enumerate(zip(self.names, values, strict=True)):
            step = value * _RELATIVE_STEP
            perturbed_value = value + (max(round(step), 1) if _is_integer_field(name) else step)
            derivative = self._compute_derivative(values, index, perturbed_value)
            # A rate affects the time only where it is the bottleneck, so also try halving it.
            if name.endswith(RATE_SUFFIXES) and np.abs(derivative).max() < _STRONG_DERIVATIVE:
                derivative = self._compute_derivative(values, index, value / 2)
            columns.append(derivative)
        return np.vstack([np.column_stack(columns), _PRIOR_WEIGHT * np.eye(len(values))])

    def _compute_derivative(self, values: list[float], index: int, perturbed_value: float) -> Array:
        perturbed_values = *values[:index], perturbed_value, *values[index + 1 :]
        change = self._get_errors(*perturbed_values) - self._get_errors(*values)
        return np.asarray(change / np.log(perturbed_value / values[index]))

    def _compute_errors(self, *values: float) -> Array:
        get_updater = cache(lambda items: _make_platform_updater(dict(items)))
        predictions = []
        for index, timing in enumerate(self.timings):
            items = tuple(compress(zip(self.names, values, strict=True), self._relevance[index]))
            if (index, items) not in self._predictions:
                platform = get_updater(items)(timing.case.platform)
                self._predictions[index, items] = timing.predict(platform)
            predictions.append(self._predictions[index, items])
        predicted_us = [
            predictions[index].busy_us[pipe] if pipe else predictions[index].time_us
            for index, pipe in zip(self.timing_indices, self.pipes, strict=False)
        ]
        ratios = np.maximum(predicted_us, _MIN_PREDICTION_US) / self.measured_us
        return np.asarray(self.weights * np.log(ratios))
