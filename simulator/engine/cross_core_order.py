"""The happens-before order that cross-core flags create, and the rules for using those flags.

A clock is an array in which `clock[core, pipe]` is the last instruction of that pipe which is
complete. Its SCALAR column covers waits and scalar accesses. No rule depends on timing.
"""

import numpy as np

from cubesim.simulator.cross_core import CUBE_VECTOR_MODE, VECTOR_PAIR_MODE, Channel, ChannelTable
from cubesim.simulator.engine import cross_core_diagnostics as errors
from cubesim.simulator.instructions.cross_core import CrossCoreSetFlag, SetGmFlag
from cubesim.simulator.jit.records import Array
from cubesim.simulator.machine import PIPE_NAMES, SCALAR
from cubesim.simulator.program.batches import Program


class _ChannelHistory:
    """A channel's latest signals and waits, in rings of `limit` entries, and its latest sets."""

    def __init__(self, channel: Channel, limit: int, clock_shape: tuple[int, ...]) -> None:
        # An entry is never cleared, because each signal happens after the one that it replaces.
        self.signal_clocks = np.zeros((limit, *clock_shape), np.int64)
        self.wait_numbers = {core: [0] * limit for core in channel.wait_counts}
        self.last_sets: dict[int, tuple[int, int]] = {}  # (pipe, instruction number) by sender


class CrossCoreOrder:
    """Applies the cores' sets and waits, in any order in which they can execute.

    Args:
        program: The program.
        pipe_clocks: The `vector_clocks` of every core's HazardState, which waits advance.

    Attributes:
        core_clocks: For each core, the clock that happens before its next instruction.
    """

    def __init__(self, program: Program, pipe_clocks: Array) -> None:
        self._program, self._pipe_clocks = program, pipe_clocks
        self._limit = program.layout.platform.cross_core_counter_limit
        self.channels = ChannelTable(program.layout.core_pairing)
        self._histories: dict[Channel, _ChannelHistory] = {}
        self._gm_flag_clocks: dict[int, Array] = {}
        core_count = len(pipe_clocks)
        self.core_clocks = [np.zeros((core_count, len(PIPE_NAMES)), np.int64)] * core_count

    def apply_set(self, core: int, number: int, instruction: CrossCoreSetFlag) -> list[int]:
        """Apply a set, and return the cores that it signals. Raises HazardError."""
        mode, pipe, flag_id = instruction
        channel = self.channels.get_outgoing_channel(core, mode, flag_id)
        if channel not in self._histories:
            self._validate_pairing(core, number, mode)
            shape = self.core_clocks[core].shape
            self._histories[channel] = _ChannelHistory(channel, self._limit, shape)
        history, pipe_clock = self._histories[channel], self._pipe_clocks[core, pipe]
        last_pipe, last_number = history.last_sets.get(core, (pipe, 0))
        if last_pipe != pipe and pipe_clock[last_pipe] < last_number:
            raise errors.make_unordered_sets_error(
                self._program, channel, core, last_number, number
            )
        history.last_sets[core] = pipe, number
        self._validate_counter_limit(channel, core, number)
        clock = history.signal_clocks[channel.set_counts[core] % self._limit]
        self._release_clock(core, number, pipe, clock)
        if not channel.add_set(core):
            return []
        self._validate_mode_change(channel, clock, core, number)
        return list(channel.wait_counts)

    def try_wait(self, core: int, number: int, flag_id: int) -> bool:
        """Apply a wait if its counter is positive, and return whether it was."""
        if (channel := self.channels.consume_signal(core, flag_id)) is None:
            return False
        history, index = self._histories[channel], (channel.wait_counts[core] - 1) % self._limit
        history.wait_numbers[core][index] = number
        self._acquire_clock(core, number, history.signal_clocks[index])
        return True

    def set_gm_flag(self, core: int, number: int, instruction: SetGmFlag) -> None:
        clock = self._gm_flag_clocks[instruction.flag_id] = np.zeros_like(self.core_clocks[core])
        self._release_clock(core, number, instruction.pipe, clock)

    def try_wait_for_gm_flag(self, core: int, number: int, flag_id: int) -> bool:
        """Apply a wait if its flag is set, and return whether it was."""
        if is_set := flag_id in self._gm_flag_clocks:
            self._acquire_clock(core, number, self._gm_flag_clocks[flag_id])
        return is_set

    def _release_clock(self, core: int, number: int, pipe: int, clock: Array) -> None:
        """Merge into `clock` whatever happens before a set on `pipe`."""
        np.maximum(clock, self.core_clocks[core], out=clock)
        np.maximum(clock[core], self._pipe_clocks[core, pipe], out=clock[core])
        clock[core, pipe] = clock[core, SCALAR] = number

    def _acquire_clock(self, core: int, number: int, signal_clock: Array) -> None:
        """Order `signal_clock` before the instructions that follow a wait."""
        clock = self.core_clocks[core] = np.maximum(self.core_clocks[core], signal_clock)
        clock[core, SCALAR] = number
        pipe_clocks = self._pipe_clocks[core, :, :SCALAR]
        np.maximum(pipe_clocks, clock[core, :SCALAR], out=pipe_clocks)

    def apply_sync_all(self, numbers: list[int]) -> None:
        """Apply a SyncAll, given its instruction number on each core."""
        clock = np.repeat(np.array(numbers)[:, None], len(PIPE_NAMES), axis=1)
        self.core_clocks = [clock] * len(numbers)

    def validate_final_counters(self) -> None:
        """Raise HazardError if any set has no wait."""
        for channel in self.channels.list_channels():
            sender = max(channel.set_counts, key=channel.set_counts.__getitem__)
            if channel.set_counts[sender] > min(channel.wait_counts.values()):
                _, number = self._histories[channel].last_sets[sender]
                raise errors.make_leaked_flag_error(self._program, channel, sender, number)

    def _validate_pairing(self, core: int, number: int, mode: int) -> None:
        cube_cores, vector_cores, group_size = self._program.layout.core_pairing
        if (mode == VECTOR_PAIR_MODE and vector_cores % group_size) or (
            mode == CUBE_VECTOR_MODE and vector_cores != cube_cores * group_size
        ):
            raise errors.make_pairing_error(self._program, core, number, mode)

    def _validate_counter_limit(self, channel: Channel, core: int, number: int) -> None:
        """Require that set n + limit happens after wait n of every receiver."""
        wait_index = channel.set_counts[core] - self._limit
        if wait_index < 0:
            return
        for receiver, numbers in self._histories[channel].wait_numbers.items():
            if (
                channel.wait_counts[receiver] <= wait_index
                or self.core_clocks[core][receiver, SCALAR] < numbers[wait_index % self._limit]
            ):
                raise errors.make_overflow_error(self._program, channel, core, number, receiver)

    def _validate_mode_change(self, channel: Channel, clock: Array, core: int, number: int) -> None:
        """Require that a signal happens after the waits for all signals of other modes."""
        for receiver in channel.wait_counts:
            for other in self.channels.get_incoming_channels(receiver, channel.flag_id):
                if other is channel or not other.signal_count:
                    continue
                numbers = self._histories[other].wait_numbers[receiver]
                is_pending = other.wait_counts[receiver] < other.signal_count
                if is_pending or clock[receiver, SCALAR] < max(numbers):
                    raise errors.make_mode_change_error(
                        self._program, (other, channel), core, number, receiver
                    )
