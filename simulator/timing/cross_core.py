"""The timestamps of cross-core signals. This code is compiled when a program first needs it.

The verifier has proved that no counter overflows, and that a counter holds signals of only one mode
at a time. So a ring of `cross_core_counter_limit` signals suffices, in any execution order.
"""

from cubesim.simulator.cross_core import MODE_COUNT, CorePairing, get_route
from cubesim.simulator.jit.decorators import jit_entry_point, jitable
from cubesim.simulator.jit.lazy_table import LazyFunctionTable, get_record_types
from cubesim.simulator.jit.records import view_span
from cubesim.simulator.machine import FIRST_CROSS_CORE_FLAG, GM_FLAG
from cubesim.simulator.timing.state import (
    INFINITE_CYCLE,
    ChipState,
    CoreState,
    CrossCoreCounter,
    QueueEntry,
)

SEND_SIGNAL, RECEIVE_SIGNAL = range(2)


def _send_signal(chip: ChipState, core: CoreState, entry: QueueEntry) -> None:
    """Deliver a set that fires at `entry.set_cycle` to each of its receivers."""
    cycle = entry.set_cycle + chip.parameters.cross_core_latency_cycles
    if entry.flag == GM_FLAG:
        view_span(chip.gm_flag_cycles)[entry.gm_flag_id] = cycle + 1
        request_resumption(chip, 0, len(view_span(chip.cores)))
        return
    pairing = CorePairing(
        chip.pairing.cube_cores, chip.pairing.vector_cores, chip.pairing.group_size
    )
    route = get_route(pairing, core.index, entry.mode)
    own_counter = _get_counter(core, entry, entry.mode)
    ring_index = own_counter.set_count % chip.parameters.cross_core_counter_limit
    own_counter.set_count += 1
    end_receiver = route.first_receiver + route.receiver_count
    for receiver in range(route.first_receiver, end_receiver):
        counter = _get_counter(view_span(chip.cores)[receiver], entry, entry.mode)
        signal = counter.signals[ring_index]
        signal.cycle = max(signal.cycle, cycle)
        signal.set_count += 1
        if signal.set_count == route.sender_count:
            signal.has_fired = True
            request_resumption(chip, receiver, receiver + 1)


def _receive_signal(chip: ChipState, core: CoreState, entry: QueueEntry) -> None:
    """Consume a signal and store its cycle in `entry.set_cycle`, or INFINITE_CYCLE if none."""
    entry.set_cycle = INFINITE_CYCLE
    if entry.flag == GM_FLAG:
        biased_cycle = view_span(chip.gm_flag_cycles)[entry.gm_flag_id]
        if biased_cycle:
            entry.set_cycle = biased_cycle - 1
        return
    for mode in range(MODE_COUNT):
        counter = _get_counter(core, entry, mode)
        signal = counter.signals[counter.wait_count % chip.parameters.cross_core_counter_limit]
        if signal.has_fired:
            entry.set_cycle = signal.cycle
            signal.has_fired, signal.set_count, signal.cycle = False, 0, 0
            counter.wait_count += 1
            return


@jitable
def _get_counter(core: CoreState, entry: QueueEntry, mode: int) -> CrossCoreCounter:
    flag_id = int(entry.flag) - FIRST_CROSS_CORE_FLAG
    counter: CrossCoreCounter = view_span(core.cross_core_counters)[flag_id * MODE_COUNT + mode]
    return counter


@jitable
def request_resumption(chip: ChipState, first_core: int, end_core: int) -> None:
    """Make the driver resume the scalar units of the cores in [first_core, end_core)."""
    if chip.has_resumable_cores:
        first_core = min(first_core, chip.first_resumable_core)
        end_core = max(end_core, chip.end_resumable_core)
    chip.has_resumable_cores = True
    chip.first_resumable_core, chip.end_resumable_core = first_core, end_core


# Jitted code calls this with SEND_SIGNAL or RECEIVE_SIGNAL, and the tuple (chip, core, entry).
call_signal_function = LazyFunctionTable(
    "cubesim_cross_core",
    2,
    lambda index: jit_entry_point((_send_signal, _receive_signal)[index]),
    lambda: get_record_types(ChipState, CoreState, QueueEntry),
).call
