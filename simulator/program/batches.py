"""Programs: one instruction stream per core, produced in batches."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from cubesim.platforms.support.errors import LimitError, ProblemError
from cubesim.simulator.encoding import (
    MAX_BATCH_WORDS,
    BatchTooLongError,
    decode_instructions,
    encode_instructions,
)
from cubesim.simulator.instructions import Instruction
from cubesim.simulator.integers import widen_integer
from cubesim.simulator.jit.decorators import jit_entry_point, jitable
from cubesim.simulator.jit.dispatch import WORD_BYTES
from cubesim.simulator.jit.records import Array, allocate_records, get_record_dtype, pack_record
from cubesim.simulator.program import disassembly
from cubesim.simulator.program.builder import MAX_RECORDED_INSTRUCTIONS, Builder, Recorder
from cubesim.simulator.program.capacity import validate_capacity
from cubesim.simulator.program.memory_plan import CoreKind, MemoryPlan
from cubesim.simulator.program.reservation import Reservation, compute_reservation

BATCH_WORDS = 1 << 15  # normally, a batch ends after the work unit that reaches this length
BATCH_UNITS = 1 << 18  # or after this many units, so that Ctrl-C works if they emit nothing
_MAX_CORES_WITH_LONG_BATCHES = 4  # twice the length halves the overhead, but takes more memory
BUFFER_WORDS = 4 * BATCH_WORDS
LISTED_INSTRUCTIONS = 100


# (core, next unit, unit count, word position). Numba dispatches a named tuple more slowly.
type BatchCursor = tuple[int, int, int, int]

EmitBatch = Callable[[Array, Array, Array, BatchCursor], tuple[int, int]]

_BUFFER_POOL: deque[Array] = deque(maxlen=256)


class Batch(NamedTuple):
    """Encoded instructions. `words` is valid until the core's next batch is requested."""

    words: Array
    is_last: bool
    fraction_done: float = 1.0  # of the core's program, including this batch


class Program(ABC):
    """The instruction streams of all cores.

    Attributes:
        layout: The cores, tensors and queues that the instructions refer to.
    """

    has_source_lines = False  # whether `get_source_line` is cheap enough for every instruction
    unit_count = 0  # work units that are emitted on demand, over all cores
    sampling_rules: SamplingRules | None = None  # None if a run cannot skip units

    def __init__(self, layout: MemoryPlan) -> None:
        validate_capacity(layout)
        self.layout = layout

    @cached_property
    def reservation(self) -> Reservation:
        """The on-chip bytes that `layout` reserves."""
        return compute_reservation(self.layout)

    @abstractmethod
    def iter_batches(self, core: int) -> Iterator[Batch]:
        """Yield at least one batch of the instructions of `core`, identically on every call."""

    def get_source_line(self, core: int, number: int) -> str | None:
        """Return the `file:line` that emitted instruction `number` of `core`, if known."""
        return None

    def list_source_lines(self) -> list[str]:
        """Return each result of `get_source_line` once, with "" for None, if it is cheap."""
        return []

    def translate_remedy(self, text: str) -> str:
        """Return `text`, which names the builder's calls, in the terms of the kernel's language."""
        return text

    def instructions(self, core: int = 0) -> Iterator[Instruction]:
        """Decode the instructions of a core.

        Args:
            core: The core index.

        Returns:
            An iterator of instructions, in program order.

        Raises:
            ProblemError: If the program has no such core.
        """
        if core not in range(cores := len(self.layout.cores)):
            raise ProblemError(f"core must be in [0, {cores - 1}], got {core!r}")
        for batch in self.iter_batches(core):
            yield from decode_instructions(batch.words)

    def describe(self, instruction: Instruction) -> str:
        """Disassemble one instruction.

        Args:
            instruction: An instruction of this program.

        Returns:
            Its mnemonic and operands.
        """
        return disassembly.format_instruction(self.layout, instruction)

    def listing(self, core: int = 0) -> Iterator[str]:
        """Disassemble the instructions of a core.

        Args:
            core: The core index.

        Returns:
            An iterator of lines, each with an instruction number, pipe and operands.

        Raises:
            ProblemError: If the program has no such core.
        """
        for number, instruction in enumerate(self.instructions(core), start=1):
            yield f"{number:>6}  {disassembly.format_listing_line(self.layout, instruction)}"

    def __str__(self) -> str:
        """List the tensors, and the first instructions of the first core of each type."""
        lines, cores = list(disassembly.format_declarations(self.layout)), self.layout.cores
        for core in map(cores.index, dict.fromkeys(cores)):
            listing_lines = list(islice(self.listing(core), LISTED_INSTRUCTIONS + 1))
            if len(listing_lines) > LISTED_INSTRUCTIONS:
                listing_lines[-1] = f"{'...':>6}  listing({core}) has the rest"
            lines += ["", f"core {core} of {len(cores)}", *listing_lines]
        return "\n".join(lines)


@jitable
def share(count: int, cores: int, core: int) -> tuple[int, int]:
    """Partition tasks into contiguous ranges. The first `count % cores` cores get one extra task.

    Args:
        count: Total number of tasks.
        cores: Number of cores.
        core: The core index.

    Returns:
        (start_index, task_count) for `core`.
    """
    base_count, remainder = divmod(widen_integer(count), widen_integer(cores))
    core_index = widen_integer(core)
    return core_index * base_count + min(core_index, remainder), base_count + (
        core_index < remainder
    )


def make_batch_emitter[PlanT](emit: Callable[[Builder, PlanT, int, int], None]) -> EmitBatch:
    """Compile the loop that runs `emit(builder, plan, core, unit)` until a batch is full."""

    def emit_batch(
        builders: Array, words: Array, plans: Array, cursor: BatchCursor
    ) -> tuple[int, int]:
        builder = builders[0]
        builder.words.address, builder.words.length = words.ctypes.data, len(words)
        core, unit, units, builder.end = cursor
        end_unit = min(units, unit + BATCH_UNITS)
        while unit < end_unit and builder.end < builder.batch_words:
            emit(builder, plans[0], core, unit)
            unit += 1
        return unit, builder.end

    # Numba names compiled code, and its cache files, after the function.
    emit_batch.__module__, emit_batch.__qualname__ = emit.__module__, f"{emit.__module__}.batch"
    return jit_entry_point(emit_batch)


class SamplingRules(NamedTuple):
    """Declares that a kernel can skip units, if the flags that lose their partner are removed.

    Attributes:
        phase_units: For each core, the unit count of each phase. A SyncAll is in the first or the
            last unit of a phase.
        step_units: For each core, the units of one step, which is sampled entirely or not at all.
            Empty if a step is one unit.
        edge_steps: The steps at each end of a phase that every sample must contain.
    """

    phase_units: Sequence[Sequence[int]]
    step_units: Sequence[int] = ()
    edge_steps: int = 1


class StreamedProgram(Program):
    """A program whose batches come from jitted code, so that another thread can produce them."""

    @abstractmethod
    def iter_batches(self, core: int, buffer_count: int = 1) -> Iterator[Batch]:
        """Yield the batches of `core`, of which the latest `buffer_count` stay valid.

        That holds for batches in buffers of BUFFER_WORDS. Larger ones may share one buffer.
        """


class JittedProgram(StreamedProgram):
    """A program that is emitted on demand, one work unit at a time, and never stored in full.

    `plan` is a nested NamedTuple of integers. `units` is the number of work units of each core.
    """

    def __init__(
        self,
        layout: MemoryPlan,
        emit_batch: EmitBatch,
        plan: tuple[object, ...],
        units: Sequence[int],
        sampling_rules: SamplingRules | None = None,
    ) -> None:
        super().__init__(layout)
        self.sampling_rules = sampling_rules
        self._emit_batch, self._plan, self._units = emit_batch, pack_record(plan), units
        self.unit_count = sum(units)
        initial_builder = allocate_records(Builder)
        layout.bind_tables(initial_builder)
        has_long_batches = len(units) <= _MAX_CORES_WITH_LONG_BATCHES
        initial_builder["batch_words"] = 2 * BATCH_WORDS if has_long_batches else BATCH_WORDS
        self._initial_state = bytearray(initial_builder.tobytes())  # faster to copy than a record
        self._large_batch_words = [0] * len(units)  # length of each core's last oversized batch
        self._flags: dict[CoreKind, tuple[Array, Array]] = {
            core_type: (
                encode_instructions(layout.get_prologue_flags(core_type)),
                encode_instructions(layout.get_epilogue_flags(core_type)),
            )
            for core_type in set(layout.cores)
        }

    def iter_batches(self, core: int, buffer_count: int = 1) -> Iterator[Batch]:
        state = self.create_builder_state()
        return self.iter_unit_batches(core, 0, self._units[core], state, buffer_count)

    def create_builder_state(self) -> bytearray:
        """Return the state of a core's builder before its first unit."""
        return self._initial_state.copy()

    def iter_unit_batches(
        self, core: int, unit: int, units: int, state: bytearray, buffer_count: int = 1
    ) -> Iterator[Batch]:
        """Yield the batches of the units in [unit, units), and update the builder `state`."""
        prologue, epilogue = self._flags[self.layout.cores[core]]
        if not units:
            yield Batch(prologue[:0], True)
            return
        start = 0 if unit else len(prologue)
        epilogue = epilogue if units == self._units[core] else epilogue[:0]
        builder = np.ndarray(1, get_record_dtype(Builder), state)
        buffers = deque([words := _acquire_pooled_buffer()])
        try:
            while unit < units:
                saved_state = state.copy()
                try:
                    next_unit, end = self._emit_batch(
                        builder, words, self._plan, (core, unit, units, start)
                    )
                except BatchTooLongError:
                    raise self._make_length_error() from None
                if end + len(epilogue) > len(words):  # overflow: retry with a larger buffer
                    state[:], words = saved_state, self._allocate_large_buffer(core, end)
                    continue
                if start:
                    words[:start] = prologue
                unit, start = next_unit, 0
                if unit == units:
                    words[end : end + len(epilogue)] = epilogue
                    end += len(epilogue)
                yield Batch(words[:end], unit == units, unit / units)
                if words is buffers[-1]:
                    is_full = len(buffers) == buffer_count
                    words = buffers.popleft() if is_full else _acquire_pooled_buffer()
                    buffers.append(words)
        finally:
            _BUFFER_POOL.extend(buffers)

    def _allocate_large_buffer(self, core: int, words: int) -> Array:
        self._large_batch_words[core] = words
        if sum(self._large_batch_words) > MAX_BATCH_WORDS:
            raise self._make_length_error()
        try:
            return np.empty(words + BUFFER_WORDS, np.int64)
        except MemoryError:
            raise LimitError(
                f"one work unit takes {words * WORD_BYTES:,} bytes of instructions, which the host "
                "cannot allocate; use larger tiles or a smaller problem"
            ) from None

    def _make_length_error(self) -> LimitError:
        return LimitError(
            f"one work unit per core takes more than {MAX_BATCH_WORDS * WORD_BYTES:,} "
            "bytes of instructions; use larger tiles or a smaller problem"
        )


def _acquire_pooled_buffer() -> Array:
    """Take a batch buffer from the pool, because page faults would dominate a short run."""
    try:
        return _BUFFER_POOL.pop()
    except IndexError:
        return np.empty(BUFFER_WORDS, np.int64)


class RecordedProgram(Program):
    """A program that stores all encoded instructions of every core."""

    has_source_lines = True

    def __init__(
        self,
        layout: MemoryPlan,
        streams: Sequence[Array],
        sources: Sequence[Sequence[str | None]] | None = None,
    ) -> None:
        super().__init__(layout)
        self._words, self.sources = streams, sources

    @classmethod
    def record(cls, layout: MemoryPlan, kernel: Callable[[Builder, int], None]) -> RecordedProgram:
        """Run `kernel(builder, core)` in the interpreter, once per core."""
        streams, tables = [], layout.get_interpreted_tables()
        sources: list[list[str | None]] = []
        for core, core_type in enumerate(layout.cores):
            recorder = Recorder(tables, max(MAX_RECORDED_INSTRUCTIONS - sum(map(len, sources)), 0))
            kernel(recorder, core)
            prologue, epilogue = (
                layout.get_prologue_flags(core_type),
                layout.get_epilogue_flags(core_type),
            )
            streams.append(
                np.concatenate(
                    [encode_instructions(prologue), recorder.encoded, encode_instructions(epilogue)]
                )
            )
            sources.append([*[None] * len(prologue), *recorder.sources, *[None] * len(epilogue)])
        return cls(layout, streams, sources)

    def iter_batches(self, core: int) -> Iterator[Batch]:
        yield Batch(self._words[core].copy(), True)  # validation overwrites the headers

    def list_source_lines(self) -> list[str]:
        return list(dict.fromkeys(line or "" for lines in self.sources or () for line in lines))

    def get_source_line(self, core: int, number: int) -> str | None:
        return self.sources[core][number - 1] if self.sources else None
