"""Call records of the vector unit's reductions and sorts."""

from typing import NamedTuple

from cubesim.kernels.frontends.ascendc.calls.fields import Destination, Source
from cubesim.simulator.instructions import reduction_modes
from cubesim.simulator.instructions.reduction import Reduction
from cubesim.simulator.instructions.reduction_modes import MAXIMUM, SUM, ReduceOrder
from cubesim.simulator.instructions.sort import MrgSort, QueueOperands
from cubesim.simulator.program.builder import Builder, emit_instruction
from cubesim.simulator.program.reduction_calls import reduce_max_all, reduce_min_all, reduce_sum_all
from cubesim.simulator.program.sort_calls import sort32
from cubesim.simulator.repeats import Repeats


class VectorReduceGroups(NamedTuple):
    """One `Reduction`. The repeat stride of `repeats.dst_strides` counts one repeat's results."""

    op: int
    scope: int
    order: int
    dst: Destination
    src: Source
    repeats: Repeats

    def emit(self, builder: Builder) -> None:
        repeats = self.repeats
        layout = repeats.mask, repeats.repeat_count, repeats.dst_strides.repeat, repeats.a_strides
        reduction = Reduction(self.op, self.scope, self.order, self.dst, self.src, *layout, 0)
        emit_instruction(builder, reduction)


class VectorReduceAll(NamedTuple):
    """The basic ReduceSum, ReduceMax or ReduceMin."""

    op: int
    dst: Destination
    src: Source
    work: Destination
    with_index: bool
    repeats: Repeats

    def emit(self, builder: Builder) -> None:
        if self.op == SUM:
            reduce_sum_all(builder, self.dst, self.src, self.work, self.repeats)
        elif self.op == MAXIMUM:
            reduce_max_all(builder, self.dst, self.src, self.work, self.repeats, self.with_index)
        else:
            reduce_min_all(builder, self.dst, self.src, self.work, self.repeats, self.with_index)


class VectorSort32(NamedTuple):
    dst: Destination
    scores: Source
    indices: Source
    repeat_count: int

    def emit(self, builder: Builder) -> None:
        sort32(builder, self.dst, self.scores, self.indices, self.repeat_count)


class VectorMrgSort(NamedTuple):
    """MrgSort. An unused queue is absent, and has length 0."""

    dst: Destination
    first: Source
    second: Source
    third: Source
    fourth: Source
    lengths: QueueOperands
    queue_count: int
    repeat_count: int
    stops_when_exhausted: bool
    merged_count: int

    def emit(self, builder: Builder) -> None:
        queues = QueueOperands(self.first, self.second, self.third, self.fourth), self.lengths
        counts = self.queue_count, self.repeat_count
        merge = MrgSort(self.dst, *queues, *counts, self.stops_when_exhausted, self.merged_count)
        emit_instruction(builder, merge)


def generate_header() -> str:
    """Return the enumerations of a reduction's operation, scope and result order."""
    operations = {"SUM": SUM, "MAX": MAXIMUM, "MIN": reduction_modes.MINIMUM}
    scopes = ("PAIR", "BLOCK", "REPEAT", "TOTAL")
    enumerations = {
        ("AscendC", "ReduceType"): operations,
        ("AscendC", "ReduceOrder"): {f"ORDER_{order.name}": order.value for order in ReduceOrder},
        ("cubesim", "ReduceScope"): {name: getattr(reduction_modes, name) for name in scopes},
    }
    lines = []
    for (namespace, name), members in enumerations.items():
        body = ", ".join(f"{member} = {value}" for member, value in members.items())
        lines.append(f"namespace {namespace} {{ enum class {name} {{ {body} }}; }}\n")
    return "".join(lines)


CALLS = (VectorReduceGroups, VectorReduceAll, VectorSort32, VectorMrgSort)
