"""Fit the analytical cost model's coefficients to simulated times of seeded random problems.

    python benchmarks/fit_cost_model.py [--write]

Run it after the timing model or the default chip's parameters change. Only the ranking of one
problem's tilings matters, so the residuals are log(predicted / simulated) minus their mean for the
problem. `--write` changes default tilings, so run `make update-cycles` afterwards.
"""

import argparse
import re
from contextlib import suppress
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import attrs
import numpy as np
from scipy.optimize import least_squares

import cubesim as cs
from common.measurement import print_table
from common.tuning_problems import draw_problems
from cubesim.kernels.operator import make_search_context
from cubesim.kernels.registry import get_operator
from cubesim.tiling.search.cost_model import coefficients
from cubesim.tiling.search.default import rank_default_candidates

SAMPLED_RANKS = (0, 1, 3, 6, 10, 20, 35, 60, 100, 150, 220, 300, 400, 500)
MAX_SLOWDOWN = 1.6  # of a sampled tiling, in predicted time relative to the problem's best
MAX_INSTRUCTIONS = 600_000  # of a sampled tiling
RESIDUAL_SCALE = 0.05  # larger residuals count linearly
PRIOR_WEIGHT = 0.1  # on log(new / old), for the coefficients that the samples barely constrain
MAX_ITERATIONS = 8
VALIDATION_PERIOD = 4  # one in this many problems is held out


class Sample(NamedTuple):
    """Simulated tilings of one problem."""

    problem: object
    context: object
    table: np.ndarray
    times_us: np.ndarray

    def predict_times_us(self, values):
        context = attrs.evolve(self.context, coefficients=coefficients.CostCoefficients(*values))
        space = get_operator(self.problem).make_search_space(self.problem, context)
        cost = space.predict_cost(space.wrap_table(self.table))
        cycles = cost.cycles + context.compute_launch_cycles(cost.core_count)
        return cycles / context.platform.clock_mhz


def simulate_sample(problem, chip):
    operator = get_operator(problem)
    cores = operator.get_max_core_count(problem, chip)
    context = make_search_context(operator.get_roofline_inputs(problem, chip), chip, cores)
    space = operator.make_search_space(problem, context)
    ranked_tables = map(rank_default_candidates, space.list_subspaces())
    table = np.hstack(
        [ranked[:, np.isin(range(ranked.shape[1]), SAMPLED_RANKS)] for ranked in ranked_tables]
    )
    cost = space.predict_cost(space.wrap_table(table))
    cycles = context.compute_objective(cost)
    is_sampled = (cycles <= MAX_SLOWDOWN * cycles.min()) & (cost.instructions <= MAX_INSTRUCTIONS)
    times_us = {}
    for index in np.flatnonzero(is_sampled):
        with suppress(cs.TilingError):
            tiling = space.decode_tiling(table[:, index])
            times_us[index] = cs.estimate(problem, tiling, platform=chip).time_us
    return Sample(problem, context, table[:, list(times_us)], np.array(list(times_us.values())))


def compute_residuals(samples, values):
    errors = (np.log(sample.predict_times_us(values) / sample.times_us) for sample in samples)
    return np.concatenate([error - error.mean() for error in errors])


def fit_coefficients(samples, initial_values):
    def compute_all_residuals(log_factors):
        residuals = compute_residuals(samples, initial_values * np.exp(log_factors))
        return np.append(residuals, PRIOR_WEIGHT * log_factors)

    max_values = [
        1 if name.endswith("fraction") else np.inf for name in coefficients.CostCoefficients._fields
    ]
    solution = least_squares(
        compute_all_residuals,
        np.zeros(len(initial_values)),
        bounds=(-np.inf, np.log(np.divide(max_values, initial_values)) + 1e-6),
        loss="soft_l1",
        f_scale=RESIDUAL_SCALE,
        max_nfev=MAX_ITERATIONS,
    )
    return [float(f"{value:.2g}") for value in initial_values * np.exp(solution.x)]


def format_score_row(label, samples, values):
    regrets = [
        sample.times_us[sample.predict_times_us(values).argmin()] / sample.times_us.min()
        for sample in samples
    ]
    return {
        "Coefficients": label,
        "Problems": len(samples),
        "Mean absolute residual": f"{np.abs(compute_residuals(samples, values)).mean():.4f}",
        "Predicted best / simulated best": f"{geometric_mean(regrets):.3f}",
        "Worst": f"{max(regrets):.2f}",
    }


def write_coefficients(values_by_name):
    path = Path(coefficients.__file__)
    path.write_text(
        re.sub(
            r"(\w+): float = \S+",
            lambda match: f"{match[1]}: float = {values_by_name[match[1]]}",
            path.read_text(),
        )
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=14, help="each draws 17 problems")
    parser.add_argument("--write", action="store_true", help="replace the coefficients")
    options, chip = parser.parse_args(), cs.platform()
    problems = dict.fromkeys(problem for _, problem in draw_problems(options.seed, options.rounds))
    samples = [simulate_sample(problem, chip) for problem in problems]
    samples = [sample for sample in samples if len(sample.times_us) > 1]
    training = [sample for index, sample in enumerate(samples) if index % VALIDATION_PERIOD]
    old = coefficients.CostCoefficients()
    new = coefficients.CostCoefficients(*fit_coefficients(training, np.array(old)))
    print_table(
        [
            {"Name": name, "Old": getattr(old, name), "New": getattr(new, name)}
            for name in new._fields
        ]
    )
    print_table(
        [
            format_score_row(f"{age}, {name}", subset, values)
            for name, subset in (
                ("in sample", training),
                ("held out", samples[::VALIDATION_PERIOD]),
            )
            for age, values in (("Old", old), ("New", new))
        ]
    )
    if options.write:
        write_coefficients(new._asdict())


if __name__ == "__main__":
    main()
