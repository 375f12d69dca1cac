"""The closed-form assignment of tasks to cores, checked against an explicit enumeration."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from cubesim.tiling.conv.search_space.task_distribution import TaskGrid, TaskOrder


@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=4), elements=st.integers(0, 3)),
    st.tuples(*[st.integers(1, 3)] * 8),
    st.integers(1, 9),
)
def test_task_distribution_matches_enumeration(weights, counts, cores):
    batch, groups, *splits = counts
    splits = TaskGrid(*splits)
    splits = splits._replace(inner=1) if splits.round_count > 1 else splits
    planes = np.tile(weights, (batch, 1))
    blocks = np.add.reduceat(planes, range(0, len(planes), splits.task_planes)).ravel()
    tasks = [
        (outer == splits.outer - 1, middle == splits.middle - 1, is_last, weight)
        for round_, outer, weight, _, middle, inner, _ in itertools.product(
            *map(range, (splits.round_count, splits.outer)),
            blocks,
            *map(range, (groups, splits.middle, splits.inner, splits.pass_count)),
        )
        for is_last in [(round_, inner) == (splits.round_count - 1, splits.inner - 1)]
    ]
    expected = np.zeros((2, 2, 2, cores))
    for core, core_tasks in enumerate(np.array_split(np.array(tasks), cores)):
        for *task_class, work in core_tasks:
            expected[*map(int, task_class), core] += work

    actual = TaskOrder(weights, batch, groups, cores).sum_core_weights(
        TaskGrid(*np.array(splits, float)[:, None])
    )
    np.testing.assert_allclose(actual[..., 0], expected, atol=1e-9)
