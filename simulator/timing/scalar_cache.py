"""The data cache through which the scalar unit accesses GM. It is compiled on first use.

Only the latency of an access depends on it: its line fills consume no L2 or GM bandwidth.
"""

from cubesim.simulator.jit.decorators import jit_entry_point, jitable
from cubesim.simulator.jit.lazy_table import LazyFunctionTable, get_record_types
from cubesim.simulator.timing.state import (
    CACHED_ACCESS,
    DRAIN_WRITES,
    FLUSH_CACHE,
    FLUSH_LINE,
    ChipState,
    CoreState,
    QueueEntry,
)

_WAY_COUNT = 4  # assumed; the manual gives only the capacity and the line size


def _apply_entry(chip: ChipState, core: CoreState, entry: QueueEntry) -> None:
    """Apply an access, a flush or a preload of `entry.start_byte`, and set `entry.cycles`."""
    parameters, tags = chip.parameters, core.scalar_cache_tags
    entry.cycles = parameters.scalar_hit_cycles
    if entry.action == DRAIN_WRITES:
        return
    if entry.action == FLUSH_CACHE:
        for index in range(len(tags)):
            tags[index] = 0
        return
    line = entry.start_byte // parameters.scalar_cache_line_bytes
    first_way = line % max(parameters.scalar_cache_lines // _WAY_COUNT, 1) * _WAY_COUNT
    if entry.action == FLUSH_LINE:
        for way in range(first_way, first_way + _WAY_COUNT):
            tags[way] = 0 if tags[way] == line + 1 else tags[way]
    elif not _move_to_front(core, first_way, line + 1) and entry.action == CACHED_ACCESS:
        entry.cycles = parameters.scalar_miss_cycles


@jitable
def _move_to_front(core: CoreState, first_way: int, tag: int) -> bool:
    """Make `tag` the most recently used of its set, and return whether it was present."""
    tags, moved_tag = core.scalar_cache_tags, tag
    for way in range(first_way, first_way + _WAY_COUNT):
        tags[way], moved_tag = moved_tag, tags[way]
        if moved_tag == tag:
            return True
    return False


# Jitted code calls this with the index 0 and the tuple (chip, core, entry).
call_cache_function = LazyFunctionTable(
    "cubesim_scalar_cache",
    1,
    lambda _: jit_entry_point(_apply_entry),
    lambda: get_record_types(ChipState, CoreState, QueueEntry),
).call
