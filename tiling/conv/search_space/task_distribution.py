"""The work per core when the task list is partitioned into equal contiguous ranges.

Tasks are ordered by (round, outer axis, plane block, depth tap, group, middle axis, inner axis,
pass), with the first index varying slowest. Every (plane, depth tap) pair has a weight, because
pairs in the depth padding do less work. On the outer, middle and inner axes the last task can be
smaller than the others, which gives 2 x 2 x 2 task classes.

The task list is never enumerated: a core's work is the difference of two prefix sums.
"""

from typing import NamedTuple

import numpy as np

from cubesim.tiling.search.columns import (
    Column,
    ColumnLike,
    Indices,
    Mask,
    ceil_div_columns,
    floor_div_columns,
    hash_tilings,
    stack_columns,
)


class TaskGrid(NamedTuple):
    """The shape of every tiling's task grid."""

    outer: Column  # task count along the outer axis
    middle: Column
    inner: Column
    task_planes: ColumnLike = 1  # planes per task
    pass_count: ColumnLike = 1
    round_count: ColumnLike = 1  # if above 1, rounds replace the inner axis, whose count must be 1


class TaskOrder:
    """The task order of one problem, with a weight per [plane of one sample, depth tap]."""

    def __init__(
        self, weights: Column | Indices | Mask, batch: int, groups: int, cores: int
    ) -> None:
        self._depth, self._taps = weights.shape
        self._prefix_sums = np.pad(weights.cumsum(axis=0).cumsum(axis=1), (1, 0))
        self._plane_count, self._group_count, self._cores = batch * self._depth, groups, cores

    def sum_core_weights(self, grid: TaskGrid) -> Column:
        """Sum task weights as [outer is last, middle is last, inner is last, core, tiling]."""
        # Many tilings have the same grid, so evaluate only the distinct ones.
        table = stack_columns(*grid)
        _, distinct, inverse = np.unique(
            hash_tilings(table), return_index=True, return_inverse=True
        )
        grid = TaskGrid(*table[:, distinct])
        tasks_per_outer = ceil_div_columns(self._plane_count, grid.task_planes) * self._taps
        tasks_per_outer *= self._group_count * grid.middle * grid.inner * grid.pass_count
        tasks_per_outer = np.maximum(tasks_per_outer, 1)
        tasks_per_round = tasks_per_outer * grid.outer
        boundaries = self._get_core_boundaries(tasks_per_round * grid.round_count)
        round_index = np.minimum(
            floor_div_columns(boundaries, tasks_per_round), grid.round_count - 1
        )

        offsets = np.vstack([boundaries - round_index * tasks_per_round, tasks_per_round])
        sums = self._sum_round_prefix(grid, offsets, tasks_per_outer)
        prefix, round_total = sums[:, :, :, :-1], sums[:, :, :, -1:]
        if np.max(grid.round_count, initial=1) > 1:
            # Only the last round counts as last on the inner axis.
            in_earlier_round = prefix * (round_index < grid.round_count - 1)
            prefix = prefix - in_earlier_round
            prefix[:, :, 0] += (in_earlier_round + round_index * round_total)[:, :, 1]
        return np.diff(prefix, axis=3).take(inverse, axis=-1)

    def _get_core_boundaries(self, task_count: Column) -> Column:
        """Return every core's first task index, and then `task_count`, as [core, tiling]."""
        core = np.arange(self._cores + 1)[:, None]
        tasks_per_core, remainder = _divmod_columns(task_count, self._cores)
        return core * tasks_per_core + np.minimum(core, remainder)

    def _sum_round_prefix(self, grid: TaskGrid, task: Column, tasks_per_outer: Column) -> Column:
        """Sum the weights of a round's first `task` tasks, by task class."""
        outer = np.minimum(floor_div_columns(task, tasks_per_outer), grid.outer - 1)
        offsets = np.vstack([task - outer * tasks_per_outer, tasks_per_outer])
        sums = self._sum_outer_prefix(grid, offsets)
        prefix, outer_total = sums[:, :, :-1], sums[:, :, -1:]
        in_last_outer = prefix * (outer == grid.outer - 1)
        return np.stack([prefix - in_last_outer + outer * outer_total, in_last_outer])

    def _sum_outer_prefix(self, grid: TaskGrid, task: Column) -> Column:
        """Sum the first `task` weights at one outer index, as [middle is last, inner is last, ...].

        A row is the tasks along (inner axis, pass). A cell is the rows of one (plane block, tap).
        """
        tasks_per_row, rows_per_cell = grid.inner * grid.pass_count, self._group_count * grid.middle
        row, task = _divmod_columns(task, tasks_per_row)
        cell, row = _divmod_columns(row, rows_per_cell)
        plane_block, tap = _divmod_columns(cell, self._taps)
        group, middle = _divmod_columns(row, grid.middle)

        start = np.minimum(plane_block * grid.task_planes, self._plane_count)
        end = np.minimum((plane_block + 1) * grid.task_planes, self._plane_count)
        before_tap, through_tap = (
            self._sum_weights(end, taps) - self._sum_weights(start, taps) for taps in (tap, tap + 1)
        )
        earlier_cells = self._sum_weights(start, self._taps) + before_tap
        cell_weight = through_tap - before_tap

        non_last_tasks = tasks_per_row - grid.pass_count
        full_row = stack_columns(non_last_tasks, grid.pass_count)[:, None]
        partial_row = cell_weight * np.stack(
            [np.minimum(task, non_last_tasks), np.maximum(task - non_last_tasks, 0)]
        )
        total = (earlier_cells * rows_per_cell + cell_weight * row) * full_row + partial_row
        in_last_middle = (earlier_cells * self._group_count + cell_weight * group) * full_row
        in_last_middle += partial_row * (middle == grid.middle - 1)
        return np.stack([total - in_last_middle, in_last_middle])

    def _sum_weights(self, plane_count: Column, tap_count: ColumnLike) -> Column:
        """Sum the weights of the first `tap_count` taps of the first `plane_count` planes."""
        samples, planes = _divmod_columns(plane_count, self._depth)
        taps = np.asarray(tap_count, int)
        index = planes.astype(int) * (self._taps + 1) + taps
        sample_weight: Column = self._prefix_sums[-1].take(taps)
        remainder_weight: Column = self._prefix_sums.take(index)
        return samples * sample_weight + remainder_weight


def _divmod_columns(value: Column, divisor: ColumnLike) -> tuple[Column, Column]:
    quotient = floor_div_columns(value, divisor)
    return quotient, value - quotient * divisor
