"""The messages with which vector cores make their cube core run a Matmul object.

A cube core's instructions have one order, which must not depend on timing. It alternates between
its clients, except that one which has passed fewer cross-core waits goes first, since the other may
be waiting for it.
"""

from collections import defaultdict, deque
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from cubesim.kernels.frontends.ascendc.compiled_kernel import CompiledKernel
from cubesim.kernels.frontends.ascendc.gm_flags import GmFlagAllocator
from cubesim.kernels.frontends.ascendc.protocol import MatmulEnvelope
from cubesim.simulator.jit.dispatch import WORD_BYTES

_ENVELOPE_WORDS = len(MatmulEnvelope._fields)


class _Message(NamedTuple):
    envelope: MatmulEnvelope
    command: bytes  # empty if the client has no more commands for this registration


class MatmulMessages:
    """The queue of each vector core's messages."""

    def __init__(self, kernel: CompiledKernel, gm_flags: GmFlagAllocator) -> None:
        self._kernel, self._gm_flags = kernel, gm_flags
        self._queues: defaultdict[int, deque[_Message]] = defaultdict(deque)
        self._finished_cores: set[int] = set()
        self._service_times: defaultdict[int, int] = defaultdict(int)
        self._clock = count(1)

    def finish_core(self, core: int) -> None:
        self._finished_cores.add(core)

    def send_message(self, core: int, data: bytes) -> bytes:
        """Queue an envelope and its command, and return the id of the flag that announces them."""
        envelope = MatmulEnvelope(*np.frombuffer(data, np.int64, _ENVELOPE_WORDS).tolist())
        envelope = envelope._replace(
            flag_id=self._gm_flags.allocate_ids(1 + envelope.reply_count),
            location=self._cube_locations.get(envelope.location, 0),
        )
        self._queues[core].append(_Message(envelope, data[_ENVELOPE_WORDS * WORD_BYTES :]))
        return np.int64(envelope.flag_id).tobytes()

    def receive_message(self, cube_core: int, data: bytes) -> bytes | None:
        """Return the next message, b"" once the clients have ended, or None to wait for them.

        `data` is the sub-block index of the client that must go first, or -1.
        """
        client_count = self._kernel.ratio.vector_cores
        first_client = self._kernel.core_counts[0] + cube_core * client_count
        clients = range(first_client, first_client + client_count)
        active_clients = list(filter(self._is_active, clients))
        if not active_clients:
            for queue in filter(None, map(self._queues.get, clients)):
                queue.popleft()
            return b""
        if (required := first_client + int(np.frombuffer(data, np.int64)[0])) in active_clients:
            active_clients = [required]
        client = min(filter(self._queues.get, active_clients), key=self._rank_client, default=None)
        if client is None:
            return None
        self._service_times[client] = next(self._clock)
        envelope, command = self._queues[client].popleft()
        return np.array(envelope, np.int64).tobytes() + command

    def _is_active(self, client: int) -> bool:
        queue = self._queues[client]
        return bool(queue[0].command) if queue else client not in self._finished_cores

    def _rank_client(self, client: int) -> tuple[int, int]:
        return self._queues[client][0].envelope.wait_count, self._service_times[client]

    @cached_property
    def _cube_locations(self) -> dict[int, int]:
        """For each location in the vector cores' code, the same line in the cube cores'."""
        cube_lines, vector_lines = (self._kernel.units[core].locations for core in (0, -1))
        locations = {line: location for location, line in enumerate(cube_lines)}
        return {location: locations.get(line, 0) for location, line in enumerate(vector_lines)}
