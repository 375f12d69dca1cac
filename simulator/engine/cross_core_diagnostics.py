"""Error messages for the misuse of cross-core flags."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from cubesim.platforms.support.errors import DeadlockError, HazardError
from cubesim.simulator.cross_core import (
    ALL_CORES_MODE,
    CUBE_VECTOR_MODE,
    Channel,
    ChannelTable,
    get_route,
)
from cubesim.simulator.engine.diagnostics import format_instruction, join_lines
from cubesim.simulator.program.batches import Program

_MAX_LISTED_CORES = 4


class BlockedCore(NamedTuple):
    """The instruction at which a core is blocked. A SyncAll has neither id."""

    number: int
    flag_id: int | None = None
    gm_flag_id: int | None = None


def _format_core(program: Program, core: int) -> str:
    return f"{'cube' if core < program.layout.core_pairing.cube_cores else 'vector'} core {core}"


def _format_flag(channel: Channel) -> str:
    return f"cross-core flag {channel.flag_id} (mode {channel.mode})"


def _format_times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def _format_counts(program: Program, counts: Mapping[int, int], verb: str) -> list[str]:
    """Return a line for each of the cores with the lowest counts."""
    cores = sorted(counts, key=counts.__getitem__)[:_MAX_LISTED_CORES]
    return [f"{_format_core(program, core)} {verb} {_format_times(counts[core])}" for core in cores]


def make_deadlock_error(
    program: Program, channels: ChannelTable, blocked_cores: Mapping[int, BlockedCore]
) -> DeadlockError:
    """Describe the first blocked wait, and the state of the cores that would have to signal it."""
    core, number, flag_id = min(
        (core, number, flag_id)
        for core, (number, flag_id, _) in blocked_cores.items()
        if flag_id is not None
    )
    incoming = channels.get_incoming_channels(core, flag_id)
    lines = [
        f"{_format_core(program, core)} deadlocks at its wait number "
        f"{sum(channel.wait_counts[core] for channel in incoming) + 1:,} for cross-core flag "
        f"{flag_id}",
        format_instruction(program, core, number),
    ]
    for channel in incoming:
        counts = channel.set_counts
        senders = [sender for sender in counts if counts[sender] == channel.signal_count]
        lines += [
            f"{_format_core(program, sender)} has set it {_format_times(counts[sender])} in mode "
            f"{channel.mode}, and {_format_state(program, sender, blocked_cores)}"
            for sender in senders[:_MAX_LISTED_CORES]
        ]
    if not incoming:
        lines += [
            f"{_format_core(program, peer)} has not set it for this core, and "
            f"{_format_state(program, peer, blocked_cores)}"
            for peer in _list_peers(program, core)
        ]
    return DeadlockError(
        join_lines(
            *lines,
            program.translate_remedy(
                "Each wait needs one cross_core_set_flag from every sending core."
            ),
        )
    )


def make_gm_deadlock_error(
    program: Program, blocked_cores: Mapping[int, BlockedCore]
) -> DeadlockError:
    """Describe the first cores that wait for a flag in GM."""
    cores = sorted(core for core, state in blocked_cores.items() if state.gm_flag_id is not None)
    return DeadlockError(
        join_lines(
            "the kernel deadlocks: no core can reach the set of these flags in GM",
            *(
                f"{_format_core(program, core)} {_format_state(program, core, blocked_cores)}"
                for core in cores[:_MAX_LISTED_CORES]
            ),
            "Check that each wait has a matching set, with the same workspace and indices.",
        )
    )


def _list_peers(program: Program, core: int) -> Collection[int]:
    """Return the cores paired with `core`, or others of its type in a kernel with no pairs."""
    pairing = program.layout.core_pairing
    is_paired = pairing.vector_cores == pairing.cube_cores * pairing.group_size
    route = get_route(pairing, core, CUBE_VECTOR_MODE if is_paired else ALL_CORES_MODE)
    cores = range(route.first_receiver, route.first_receiver + route.receiver_count)
    return [peer for peer in cores if peer != core][:_MAX_LISTED_CORES]


def _format_state(program: Program, core: int, blocked_cores: Mapping[int, BlockedCore]) -> str:
    if core not in blocked_cores:
        return "has ended"
    return f"is blocked at {format_instruction(program, core, blocked_cores[core].number)}"


def make_overflow_error(
    program: Program, channel: Channel, core: int, number: int, receiver: int
) -> HazardError:
    """Describe a set that nothing orders after the wait which makes room for it."""
    limit = program.layout.platform.cross_core_counter_limit
    set_number = channel.set_counts[core] + 1
    return HazardError(
        join_lines(
            f"the counter of {_format_flag(channel)} on {_format_core(program, receiver)} can "
            f"overflow its limit of {limit}",
            f"{_format_core(program, core)} reaches its set number {set_number:,} at "
            f"{format_instruction(program, core, number)}",
            f"Nothing orders that after wait number {set_number - limit:,} of core {receiver}: "
            f"make core {core} wait for a second flag that core {receiver} sets after each wait.",
        )
    )


def make_leaked_flag_error(
    program: Program, channel: Channel, core: int, number: int
) -> HazardError:
    """Describe a flag that is set more often than it is waited for."""
    return HazardError(
        join_lines(
            f"the kernel ends with {_format_flag(channel)} still set, which would leak into the "
            f"next kernel; add its {program.translate_remedy('cross_core_wait_flag')}",
            f"{_format_core(program, core)} sets it {_format_times(channel.set_counts[core])}, "
            f"last at {format_instruction(program, core, number)}",
            *_format_counts(program, channel.wait_counts, "waits for it"),
        )
    )


def make_unordered_sets_error(
    program: Program, channel: Channel, core: int, earlier_number: int, number: int
) -> HazardError:
    """Describe two sets of one flag on different pipes, which can fire in either order."""
    return HazardError(
        join_lines(
            f"{_format_core(program, core)} sets {_format_flag(channel)} on two pipes, so the "
            "sets can fire in either order",
            f"first at {format_instruction(program, core, earlier_number)}",
            f"again at {format_instruction(program, core, number)}",
            "Use one pipe for each flag_id, or put a flag between the two pipes.",
        )
    )


def make_mode_change_error(
    program: Program, channels: tuple[Channel, Channel], core: int, number: int, receiver: int
) -> HazardError:
    """Describe a counter that can hold signals of two modes."""
    earlier, later = channels
    return HazardError(
        join_lines(
            f"{_format_flag(later)} can reach {_format_core(program, receiver)} before that core "
            f"has waited for the same flag in mode {earlier.mode}",
            f"{_format_core(program, core)} sets it at {format_instruction(program, core, number)}",
            "A wait cannot distinguish modes: use another flag_id.",
        )
    )


def make_pairing_error(program: Program, core: int, number: int, mode: int) -> HazardError:
    """Describe core counts that leave a core without its paired cores."""
    cube_cores, vector_cores, _ = program.layout.core_pairing
    ratio = program.layout.platform.vector_cores_per_cube_core
    requirement = (
        f"equal to cube_cores or to {ratio} * cube_cores"
        if mode == CUBE_VECTOR_MODE
        else f"a multiple of {ratio}"
    )
    return HazardError(
        join_lines(
            f"a cross-core flag in mode {mode} needs vector_cores to be {requirement}, got "
            f"cube_cores={cube_cores} and vector_cores={vector_cores}",
            f"{_format_core(program, core)} sets it at {format_instruction(program, core, number)}",
        )
    )
