"""The division of a cube kernel into tasks and units of work, and the output of one task."""

from typing import NamedTuple

from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.program.batches import SamplingRules, share


class TaskSchedule(NamedTuple):
    """The units of work of each core: those that zero the output, then those of its tasks."""

    cores: int
    task_count: int
    zeroing_units: int
    units_per_task: int


class OutputRange(NamedTuple):
    """Equally spaced rows of an operator's output, in its GM layout. All fields count elements.

    A row is part of a row of C for a matmul, and of one channel block for a convolution.

    Attributes:
        offset: The index of the first element.
        rows: The number of rows, which is 0 if the range is empty.
        row_elements: The length of each row.
        pitch: The distance between row starts.
    """

    offset: int
    rows: int
    row_elements: int
    pitch: int


@jitable
def count_core_tasks(schedule: TaskSchedule, core: int) -> int:
    """Return the task count of `core`, which is 0 for a core outside the schedule."""
    return share(schedule.task_count, schedule.cores, core)[1] if 0 <= core < schedule.cores else 0


def count_used_cores(task_count: int, max_cores: int) -> int:
    """Return the number of cores that have a task, or 1 if there is no task."""
    return max(min(max_cores, task_count), 1)


def list_unit_counts(schedule: TaskSchedule) -> list[int]:
    """Return the number of units of work of each core."""
    return [
        schedule.zeroing_units + count_core_tasks(schedule, core) * schedule.units_per_task
        for core in range(schedule.cores)
    ]


def make_sampling_rules(schedule: TaskSchedule) -> SamplingRules:
    """Return rules with two phases: the zeroing of the output, and the tasks."""
    zeroing_units = schedule.zeroing_units
    return SamplingRules(
        [(zeroing_units, units - zeroing_units) for units in list_unit_counts(schedule)]
    )
