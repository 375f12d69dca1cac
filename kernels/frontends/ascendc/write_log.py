"""The short writes to GM, and which of them each core is allowed to see.

A core sees the writes that synchronization orders before it. The order here is that of whole cores,
which includes the checker's order of pipes, so only a read that races can see an old value.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from cubesim.simulator.cross_core import ChannelTable, CorePairing
from cubesim.simulator.instructions.cross_core import (
    CrossCoreSetFlag,
    CrossCoreWaitFlag,
    SetGmFlag,
    WaitGmFlag,
)
from cubesim.simulator.instructions.sync import SyncAll
from cubesim.simulator.jit.records import Array

_LINE_BYTES = 512  # the granularity of the index


class ByteRange(NamedTuple):
    tensor: int
    start: int
    end: int

    def overlaps(self, other: ByteRange) -> bool:
        return self.tensor == other.tensor and self.start < other.end and other.start < self.end


class Write(NamedTuple):
    """A write, with what it takes to undo it and to signal it."""

    number: int  # from 1, in the order of execution
    core: int
    pipe: int
    end_byte: int  # of its record, among those of its core
    location: int
    target: ByteRange
    data: Array  # a view of the bytes in GM
    old_data: bytes
    clock: Array  # of its core, when it was executed


class WriteLog:
    """The writes, and a clock for each core: the last write of every core that it sees."""

    def __init__(self, pairing: CorePairing) -> None:
        core_count = pairing.cube_cores + pairing.vector_cores
        self._clocks = [np.zeros(core_count, np.int64)] * core_count  # never modified in place
        self._write_count = 0
        # By (tensor, line) and then by core, in order
        self._writes: dict[tuple[int, int], dict[int, list[Write]]] = defaultdict(dict)
        self._channels, self._sync_counts = ChannelTable(pairing), [0] * core_count
        self._signal_clocks: dict[object, Array] = {}

    def add_write(
        self, core: int, pipe: int, end_byte: int, location: int, target: ByteRange, data: Array
    ) -> None:
        """Log a write that is about to change `data`."""
        self._write_count += 1
        clock = self._clocks[core] = self._clocks[core].copy()
        clock[core] = number = self._write_count
        write = Write(number, core, pipe, end_byte, location, target, data, data.tobytes(), clock)
        for line in _list_lines(target):
            self._writes[line].setdefault(core, []).append(write)

    def find_hidden_writes(self, core: int, ranges: Iterable[ByteRange]) -> list[Write]:
        """Return the writes to `ranges` that `core` does not see, in order."""
        hidden_writes, clock = {}, self._clocks[core].tolist()
        for byte_range in ranges:
            for line in _list_lines(byte_range):
                for writes in self._writes.get(line, {}).values():
                    for write in takewhile(
                        lambda item: item.number > clock[item.core], reversed(writes)
                    ):
                        if write.target.overlaps(byte_range):
                            hidden_writes[write.number] = write
        return [hidden_writes[number] for number in sorted(hidden_writes)]

    @contextmanager
    def hide_writes(self, core: int, ranges: Iterable[ByteRange]) -> Iterator[None]:
        """Undo the writes to `ranges` that `core` does not see, for the duration of the block."""
        writes = self.find_hidden_writes(core, ranges)
        current_data = [write.data.copy() for write in writes]
        for write in reversed(writes):
            write.data[:] = np.frombuffer(write.old_data, np.uint8)
        yield
        for write, data in zip(writes, current_data, strict=True):
            write.data[:] = data

    def reveal_writes(self, core: int, byte_range: ByteRange) -> list[Write]:
        """Make `core` see each other core's next write to a range, and return those now seen."""
        writes = self.find_hidden_writes(core, [byte_range])
        first_numbers = {write.core: write.number for write in reversed(writes)}
        last_number = max(first_numbers.values(), default=0)
        writes = [write for write in writes if write.number <= last_number]
        for write in writes:
            self._acquire_clock(core, write.clock)
        return writes

    def begin_instruction(self, core: int, instruction: object) -> None:
        """Apply the part of a synchronization that publishes the core's writes."""
        if isinstance(instruction, CrossCoreSetFlag):
            channel = self._channels.get_outgoing_channel(
                core, instruction.mode, instruction.flag_id
            )
            channel.add_set(core)
            self._release_clock(core, (channel, channel.set_counts[core]))
        elif isinstance(instruction, SetGmFlag):
            self._release_clock(core, instruction.flag_id)
        elif isinstance(instruction, SyncAll):
            self._sync_counts[core] += 1
            self._release_clock(core, (SyncAll, self._sync_counts[core]))

    def finish_instruction(self, core: int, instruction: object) -> None:
        """Apply a wait that has completed."""
        if isinstance(instruction, CrossCoreWaitFlag):
            channel = self._channels.consume_signal(core, instruction.flag_id)
            assert channel
            self._acquire_clock(core, self._signal_clocks[channel, channel.wait_counts[core]])
        elif isinstance(instruction, WaitGmFlag):
            self._acquire_clock(core, self._signal_clocks[instruction.flag_id])
        elif isinstance(instruction, SyncAll):
            self._acquire_clock(core, self._signal_clocks[SyncAll, self._sync_counts[core]])

    def _release_clock(self, core: int, signal: object) -> None:
        self._signal_clocks[signal] = np.maximum(
            self._signal_clocks.get(signal, 0), self._clocks[core]
        )

    def _acquire_clock(self, core: int, clock: Array) -> None:
        self._clocks[core] = np.maximum(self._clocks[core], clock)


def _list_lines(byte_range: ByteRange) -> list[tuple[int, int]]:
    tensor, start, end = byte_range
    return [(tensor, line) for line in range(start // _LINE_BYTES, (end - 1) // _LINE_BYTES + 1)]
