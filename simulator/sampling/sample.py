"""The sample: the steps that are timed, joined into one program."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from cubesim.simulator.machine import FLAG_COUNT
from cubesim.simulator.program.batches import Batch, JittedProgram, Program
from cubesim.simulator.sampling.batch_passes import remove_unpaired_flags
from cubesim.simulator.sampling.sections import Section, spread_ranges

_MAX_WINDOWS = 4  # more would be shorter, and then dominated by their transients
_MIN_WINDOW_STEPS = 4
_WARM_UP_DIVISOR = 3


class Segment(NamedTuple):
    """Consecutive steps of a section that are timed.

    Attributes:
        section_index: The index of the section.
        steps: The steps, counted from the start of the section.
        role: "measured" steps represent the skipped ones. The time of "warm-up" steps is discarded,
            because they follow a jump. "direct" steps count only for themselves.
    """

    section_index: int
    steps: range
    role: Literal["direct", "warm-up", "measured"]


def select_segments(
    section_index: int, step_count: int, step_budget: int, edge_steps: int
) -> list[Segment]:
    """Select about `step_budget` steps: both ends, and evenly spaced windows between them."""
    window_count = max(min((step_budget - 2 * edge_steps) // _MIN_WINDOW_STEPS, _MAX_WINDOWS), 1)
    first_steps = max(step_budget // (_WARM_UP_DIVISOR * window_count + 1), edge_steps)
    length = max((step_budget - first_steps - edge_steps) // window_count, 1)
    inner_steps = range(first_steps, step_count - edge_steps)
    if step_budget >= step_count or window_count * length >= len(inner_steps):
        return [Segment(section_index, range(step_count), "direct")]
    segments = [Segment(section_index, range(first_steps), "direct")]
    warm_up_steps = length // _WARM_UP_DIVISOR
    for window in spread_ranges(inner_steps, window_count, length):
        segments.append(Segment(section_index, window[:warm_up_steps], "warm-up"))
        segments.append(Segment(section_index, window[warm_up_steps:], "measured"))
    segments.append(Segment(section_index, range(inner_steps.stop, step_count), "direct"))
    return [segment for segment in segments if segment.steps]


type SegmentCallback = Callable[[int, Segment], None]


class SampledProgram(Program):
    """The `segments` of a program, without the steps between them.

    Attributes:
        on_segment_start: Called with (core, segment) when a segment's first batch is requested.
        on_segment_end: Likewise, when the batch after the segment is requested.
    """

    def __init__(
        self, program: JittedProgram, sections: Sequence[Section], segments: Sequence[Segment]
    ) -> None:
        super().__init__(program.layout)
        self._program, self.sections, self.segments = program, sections, segments
        self.on_segment_start: SegmentCallback = lambda core, segment: None
        self.on_segment_end: SegmentCallback = lambda core, segment: None

    def iter_segments(self, core: int) -> Iterator[tuple[Segment, Iterator[Batch]]]:
        """Yield each segment of `core` with its batches, which must be consumed in order."""
        state = self._program.create_builder_state()
        for segment in self.segments:
            section = self.sections[segment.section_index]
            if core in section.first_units:
                yield segment, section.iter_batches(self._program, core, segment.steps, state)

    def iter_batches(self, core: int) -> Iterator[Batch]:
        is_flag_set = np.zeros(FLAG_COUNT, np.bool_)
        for segment, batches in self.iter_segments(core):
            self.on_segment_start(core, segment)
            for words, *_ in batches:
                yield Batch(words[: remove_unpaired_flags(words, is_flag_set)], False)
            self.on_segment_end(core, segment)
        yield Batch(np.empty(0, np.int64), True)
