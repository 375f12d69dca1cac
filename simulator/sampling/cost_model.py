"""A linear model of the cycles of a workload, fitted to the measured segments of one run.

It uses integers and correctly rounded sums only, so that it is the same on every host.
"""

import math
from collections.abc import Sequence

_ITERATIONS = 64


def fit_weights(
    workloads: Sequence[Sequence[int]], cycles: Sequence[int], max_weights: Sequence[float]
) -> list[float]:
    """Return least-squares weights in [0, max_weights], by coordinate descent from equal shares."""
    columns = list(zip(*workloads, strict=True))
    gram_matrix = [[math.sumprod(row, column) for column in columns] for row in columns]
    targets = [math.sumprod(column, cycles) for column in columns]
    totals = list(map(sum, columns))
    nonzero_count = sum(map(bool, totals))
    weights = [sum(cycles) / (total * nonzero_count) if total else 0.0 for total in totals]
    weights = list(map(min, weights, max_weights, strict=True))
    for _ in range(_ITERATIONS):
        for index, row in enumerate(gram_matrix):
            if row[index]:
                residual = targets[index] - predict_cycles(weights, row)
                weight = weights[index] + residual / row[index]
                weights[index] = min(max(weight, 0.0), max_weights[index])
    return weights


def predict_cycles(weights: Sequence[float], workload: Sequence[float]) -> float:
    """Return the weighted sum of `workload`."""
    return math.fsum(weight * amount for weight, amount in zip(weights, workload, strict=True))
