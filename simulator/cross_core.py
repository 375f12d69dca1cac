"""The routing and counting of cross-core flags.

A channel is one flag id in one mode on one route. Its nth signal fires when every sender has set
the flag n times, and increments that flag's counter on every receiver. A wait decrements it.
"""

from collections import defaultdict
from typing import NamedTuple

from cubesim.simulator.jit.decorators import jitable

# Ascend C's modeId: all cores of one type; a cube core's vector cores; a cube core and those.
ALL_CORES_MODE, VECTOR_PAIR_MODE, CUBE_VECTOR_MODE = range(3)
MODE_COUNT = 3
MAX_GM_FLAGS = 1 << 18  # see SetGmFlag


class CorePairing(NamedTuple):
    """A kernel's core counts. Each cube core has `group_size` consecutive vector cores."""

    cube_cores: int
    vector_cores: int
    group_size: int


class Route(NamedTuple):
    """The ranges of core indices that send and receive a signal."""

    first_sender: int
    sender_count: int
    first_receiver: int
    receiver_count: int


@jitable
def get_route(pairing: CorePairing, core: int, mode: int) -> Route:
    """Return the route of a flag that `core` sets in `mode`."""
    cube_cores, group_size = pairing.cube_cores, pairing.group_size
    if core < cube_cores:
        if mode == ALL_CORES_MODE:
            return Route(0, cube_cores, 0, cube_cores)
        return Route(core, 1, cube_cores + core * group_size, group_size)
    if mode == ALL_CORES_MODE:
        return Route(cube_cores, pairing.vector_cores, cube_cores, pairing.vector_cores)
    group = (core - cube_cores) // group_size
    first_sender = cube_cores + group * group_size
    if mode == VECTOR_PAIR_MODE:
        return Route(first_sender, group_size, first_sender, group_size)
    return Route(first_sender, group_size, group, 1)


class Channel:
    """The number of sets by each sender, and of completed waits by each receiver."""

    def __init__(self, mode: int, flag_id: int, route: Route) -> None:
        self.mode, self.flag_id, self.signal_count = mode, flag_id, 0
        first_sender, sender_count, first_receiver, receiver_count = route
        self.set_counts = dict.fromkeys(range(first_sender, first_sender + sender_count), 0)
        self.wait_counts = dict.fromkeys(range(first_receiver, first_receiver + receiver_count), 0)

    def add_set(self, core: int) -> bool:
        """Count a set by `core`, and return whether it fires a signal."""
        self.set_counts[core] += 1
        previous_count, self.signal_count = self.signal_count, min(self.set_counts.values())
        return self.signal_count > previous_count


class ChannelTable:
    """The channels that a program has used so far."""

    def __init__(self, pairing: CorePairing) -> None:
        self._pairing = pairing
        self._by_sender: dict[tuple[int, int, int], Channel] = {}
        self._by_receiver: defaultdict[tuple[int, int], list[Channel]] = defaultdict(list)

    def list_channels(self) -> list[Channel]:
        return list(dict.fromkeys(self._by_sender.values()))

    def get_outgoing_channel(self, core: int, mode: int, flag_id: int) -> Channel:
        """Return the channel of a set by `core`, creating it on first use."""
        if (core, mode, flag_id) not in self._by_sender:
            channel = Channel(mode, flag_id, get_route(self._pairing, core, mode))
            for sender in channel.set_counts:
                self._by_sender[sender, mode, flag_id] = channel
            for receiver in channel.wait_counts:
                self._by_receiver[receiver, flag_id].append(channel)
        return self._by_sender[core, mode, flag_id]

    def get_incoming_channels(self, core: int, flag_id: int) -> list[Channel]:
        """Return the channels that increment a counter of `core`, one for each mode in use."""
        return self._by_receiver[core, flag_id]

    def consume_signal(self, core: int, flag_id: int) -> Channel | None:
        """Complete a wait and return its channel, or return None if the counter is 0."""
        for channel in self._by_receiver[core, flag_id]:
            if channel.signal_count > channel.wait_counts[core]:
                channel.wait_counts[core] += 1
                return channel
        return None
