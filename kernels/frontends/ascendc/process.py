"""The parent's side of the child process that runs a kernel; see `worker`."""

import marshal
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, NamedTuple, Self

MAX_SPOOL_BYTES = 1 << 32
_WALL_TIME_FACTOR = 10  # a process that is blocked uses no CPU time
_MAX_PRINTED_BYTES = 1 << 20
_STATUS_BYTES = 16


class Event(NamedTuple):
    """A request of the running core, and the (offset, size) of the records that it wrote first."""

    name: str
    data: bytes
    chunks: list[tuple[int, int]]


class ProcessExitError(Exception):
    """The process ended. The argument is the signal that ended it, or None."""


class KernelProcess:
    """A running worker. `setup` and `timeout` are described in `worker`."""

    def __init__(self, setup: Mapping[str, object], spool: IO[bytes], timeout: int) -> None:
        self._timeout = timeout
        with ExitStack() as stack:
            self._status, self._output = (
                stack.enter_context(tempfile.TemporaryFile(buffering=0)) for _ in range(2)
            )
            self._status.write(bytes(_STATUS_BYTES))
            (command_reader, command_writer), (event_reader, event_writer) = os.pipe(), os.pipe()
            self._commands = stack.enter_context(open(command_writer, "wb", buffering=0))
            self._events = stack.enter_context(open(event_reader, "rb"))
            descriptors = {"status": self._status.fileno(), "spool": spool.fileno()}
            script = Path(__file__).with_name("worker.py")
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-ISu", script, str(command_reader), str(event_writer)],
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=self._output,
                    pass_fds=(command_reader, event_writer, *descriptors.values()),
                )
            finally:
                os.close(command_reader)
                os.close(event_writer)
            self._resources = stack.pop_all()
        self._setup = {
            **setup,
            **descriptors,
            "timeout": timeout,
            "max_spool_bytes": MAX_SPOOL_BYTES,
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self._resources.close()

    def start(self) -> None:
        """Send the setup, and wait until the libraries are loaded."""
        self._send_command(self._setup)

    def resume_core(self, core: int, reply: bytes) -> Event:
        """Start `core`, or answer its request. Return its next event."""
        return self._send_command((core, reply))

    def _send_command(self, command: object) -> Event:
        message = marshal.dumps(command)  # type: ignore[arg-type]
        with suppress(BrokenPipeError):
            self._commands.write(len(message).to_bytes(4) + message)
        poller = select.poll()
        poller.register(self._events, select.POLLIN)
        if not poller.poll(1000 * _WALL_TIME_FACTOR * self._timeout):
            raise ProcessExitError(signal.SIGXCPU)
        try:
            return Event(*marshal.loads(self._events.read(int.from_bytes(self._events.read(4)))))
        except EOFError, ValueError, TypeError:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            code = self._process.returncode or 0
            raise ProcessExitError(signal.Signals(-code) if code < 0 else None) from None

    def get_location(self) -> int:
        """Return the location of the running core's latest call."""
        return int.from_bytes(os.pread(self._status.fileno(), 8, 0), sys.byteorder)

    def write_output(self, text: str) -> None:
        """Append to what the process has printed."""
        self._output.write(text.encode())

    def read_output(self) -> str:
        """Return what the process has printed, up to 1 MiB."""
        return os.pread(self._output.fileno(), _MAX_PRINTED_BYTES, 0).decode(errors="replace")
