"""The slower recording of a kernel that may poll GM; see `polling`."""

from collections.abc import Mapping
from functools import cached_property

from cubesim.kernels.frontends.ascendc.compiled_kernel import CompiledKernel
from cubesim.kernels.frontends.ascendc.polling import PollingValues
from cubesim.kernels.frontends.ascendc.program import SpooledProgram
from cubesim.kernels.frontends.ascendc.protocol import TensorAccess
from cubesim.kernels.frontends.ascendc.recording import MIN_SPIN_COUNT, Recorder
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import DeadlockError
from cubesim.simulator.jit.records import Array

_KNOWN_POLL_SPIN_COUNT = 2  # replaces MIN_SPIN_COUNT at a line that has polled before
MAX_SPIN_REQUESTS = 4096  # with no write to wait for, after which a loop counts as endless


class PollRecorder(Recorder):
    """A Recorder that suspends a spinning core until no other core can run."""

    _writable_access = TensorAccess.UNCACHED

    def __init__(
        self, kernel: CompiledKernel, platform: Platform, inputs: Mapping[str, Array]
    ) -> None:
        super().__init__(kernel, platform, inputs)
        self._suspended_cores: dict[int, tuple[bytes, int]] = {}  # the reply and the location
        self._released_replies: dict[int, bytes] = {}
        self._extended_cores: set[int] = set()  # which may spin up to MAX_SPIN_REQUESTS

    @property
    def has_polls(self) -> bool:
        return bool(self._live_values.poll_sites or self._suspended_cores)

    @cached_property
    def _live_values(self) -> PollingValues:
        return PollingValues(self._gm_flags, *self._list_live_value_arguments())

    def _handle_read(self, data: bytes) -> bytes | None:
        if self._core in self._suspended_cores:
            return None
        if self._core in self._released_replies:
            return self._released_replies.pop(self._core)
        return super()._handle_read(data) if self._live_values.catch_up(self._core) else None

    def _count_effects(self) -> int:
        return self._live_values.count_effects(self._core)

    def _handle_repetition(self, reply: bytes, is_gm: bool) -> bytes | None:
        core, values, spin = self._core, self._live_values, self._spins[self._core]
        sites = set(values.find_loop_reads(core, spin.iteration_start_byte).values())
        is_known = bool(sites) and sites <= values.poll_sites
        if spin.repeat_count < (_KNOWN_POLL_SPIN_COUNT if is_known else MIN_SPIN_COUNT):
            self._extended_cores.discard(core)
            return reply
        if not (sites or is_gm) or (
            core in self._extended_cores and spin.match_count < MAX_SPIN_REQUESTS
        ):
            return reply
        self._suspended_cores[core] = reply, self._process.get_location()
        return None

    def _unblock_cores(self, blocked_cores: list[int]) -> None:
        """Resume the cores whose polls have a write, or else one core from each spinning loop."""
        if not self._suspended_cores:
            super()._unblock_cores(blocked_cores)
        values, spins = self._live_values, self._spins
        values.catch_up_all()
        cores = [
            core
            for core in self._suspended_cores
            if values.satisfy_poll(
                core, spins[core].iteration_start_byte, spins[core].get_redundant_range()
            )
        ]
        for core in cores:
            spins[core].reset()
        if not cores:
            by_location = {
                location: core
                for core, (_, location) in sorted(self._suspended_cores.items(), reverse=True)
            }
            cores = [
                core for core in by_location.values() if spins[core].match_count < MAX_SPIN_REQUESTS
            ]
            self._extended_cores.update(cores)
            if not cores:
                raise self._make_deadlock_error(by_location)
        for core in cores:
            self._released_replies[core] = self._suspended_cores.pop(core)[0]

    def _make_deadlock_error(self, cores_by_location: Mapping[int, int]) -> DeadlockError:
        lines = [
            f"core {core} spins at or after {self._kernel.units[core].format_location(location)}"
            for location, core in sorted(cores_by_location.items())
        ]
        return DeadlockError(
            "\n  ".join(
                [
                    "the kernel deadlocks: it polls GM for a value that no core writes",
                    *lines,
                    "Check the flag's address, its initial value, and that its writer gets there.",
                ]
            )
        )

    def _finish_program(self) -> SpooledProgram:
        self._live_values.edit_records()
        program = super()._finish_program()
        program.layout.polled_ranges = self._live_values.polled_ranges
        return program
