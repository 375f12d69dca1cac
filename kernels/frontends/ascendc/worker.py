"""The child process that runs a compiled kernel. It is a script, and imports nothing of cubesim.

Each core is a thread, and exactly one runs at a time. A core stops at each request to the parent,
whose answer names the core that runs next. Records go to the spool file, not through the pipe.
"""

import ctypes
import marshal
import mmap
import os
import queue
import resource
import signal
import sys
import threading
from typing import Any

_STACK_BYTES = 1 << 24
_MIN_DEFERRED_BYTES = 1 << 16
_MAX_PENDING_CHUNKS = 8
_REGION_ALIGNMENT = 1 << 32  # so that a UB pointer truncated to 32 bits is its offset
_LOCATION, _SWITCH_COUNT = range(2)  # the words of the status page
_Pointer = ctypes.c_void_p
_Request = ctypes.CFUNCTYPE(
    ctypes.c_int64, ctypes.c_char_p, _Pointer, ctypes.c_int64, _Pointer, ctypes.c_int64
)


class SpoolWriter:
    """Appends to the spool. Large chunks are written by a thread while the kernel runs on."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self.size_bytes, self.is_full = descriptor, 0, False
        self._pending_chunks = queue.Queue[tuple[bytes, int]](_MAX_PENDING_CHUNKS)
        threading.Thread(target=self._write_pending_chunks, daemon=True).start()

    def append_chunk(self, content: bytes) -> None:
        if len(content) < _MIN_DEFERRED_BYTES:
            self._write_chunk(content, self.size_bytes)
        else:
            self._pending_chunks.put((content, self.size_bytes))
        self.size_bytes += len(content)

    def wait_for_writes(self) -> None:
        self._pending_chunks.join()

    def _write_pending_chunks(self) -> None:
        while True:
            self._write_chunk(*self._pending_chunks.get())
            self._pending_chunks.task_done()

    def _write_chunk(self, content: bytes, offset: int) -> None:
        try:
            if os.pwrite(self._descriptor, content, offset) < len(content):
                self.is_full = True
        except OSError:
            self.is_full = True


class Worker:
    """The state of the process. `setup` is the parent's first message."""

    def __init__(self, command_descriptor: int, event_descriptor: int) -> None:
        self._commands = os.fdopen(command_descriptor, "rb")
        self._events = os.fdopen(event_descriptor, "wb")
        self._setup: dict[str, Any] = self._receive_command()
        for limit, value in (
            (resource.RLIMIT_CPU, self._setup["timeout"]),
            (resource.RLIMIT_FSIZE, self._setup["max_spool_bytes"]),
            (resource.RLIMIT_CORE, 0),
        ):
            hard_limit = resource.getrlimit(limit)[1]
            is_unlimited = hard_limit == resource.RLIM_INFINITY
            resource.setrlimit(
                limit, (value if is_unlimited else min(value, hard_limit), hard_limit)
            )
        self._status = (ctypes.c_int64 * 2).from_buffer(mmap.mmap(self._setup["status"], 0))
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_NORESERVE
        self._regions = mmap.mmap(-1, self._setup["region_bytes"] + _REGION_ALIGNMENT, flags)
        address = ctypes.addressof(ctypes.c_char.from_buffer(self._regions))
        self._region_base = address + -address % _REGION_ALIGNMENT
        self._libraries = {path: ctypes.CDLL(path) for path in set(self._setup["libraries"])}
        self._libc = ctypes.CDLL(None)
        self._callback = _Request(self._handle_request)
        self._locks: dict[int, threading.Lock] = {}
        self._core, self._reply, self._spool = -1, b"", SpoolWriter(self._setup["spool"])
        self._chunks: list[tuple[int, int]] = []

    def run(self) -> None:
        threading.stack_size(_STACK_BYTES)
        self._send_event("started", b"")
        self._switch_to(*self._receive_command())
        threading.Event().wait()

    def _receive_command(self) -> Any:
        try:
            return marshal.loads(self._commands.read(int.from_bytes(self._commands.read(4))))
        except EOFError:  # the parent is done
            os._exit(0)

    def _send_event(self, name: str, data: bytes) -> None:
        self._spool.wait_for_writes()
        if self._spool.is_full:
            name, data = "spool_full", str(self._spool.size_bytes).encode()
        message = marshal.dumps((name, data, self._chunks))
        self._chunks = []
        self._events.write(len(message).to_bytes(4) + message)
        self._events.flush()
        if self._spool.is_full:
            os._exit(1)

    def _switch_to(self, core: int, reply: bytes) -> None:
        self._core, self._reply = core, reply
        self._status[_SWITCH_COUNT] += 1
        if core in self._locks:
            self._locks[core].release()
            return
        self._locks[core] = threading.Lock()
        self._locks[core].acquire()
        threading.Thread(target=self._run_block, args=(core,)).start()

    def _run_block(self, core: int) -> None:
        """Run the core's next block. Each has its own thread, for fresh thread-local variables."""
        launch = (launches := self._setup["launches"][core]).pop(0)
        self._libraries[self._setup["libraries"][core]].cubesim_run(
            (ctypes.c_int64 * len(launch))(*launch),
            _Pointer(self._region_base),
            self._status,
            self._callback,
        )
        if launches:
            self._status[_SWITCH_COUNT] += 1
            threading.Thread(target=self._run_block, args=(core,)).start()
            return
        self._libc.fflush(None)
        self._send_event("finished", b"")
        self._switch_to(*self._receive_command())

    def _handle_request(self, name: bytes, data: int, size: int, reply: int, capacity: int) -> int:
        """Serve `cubesim::request`, and return the length of the reply."""
        content = ctypes.string_at(data, size) if size else b""
        if name == b"flush":
            self._write_chunk(content)
            return 0
        if name != b"read":
            self._libc.fflush(None)  # the request may be the last
        core, location = self._core, self._status[_LOCATION]
        self._send_event(name.decode(), content)
        next_core, self._reply = self._receive_command()
        if next_core != core:
            self._switch_to(next_core, self._reply)
            self._locks[core].acquire()
            self._status[_LOCATION] = location
        ctypes.memmove(reply, self._reply, min(len(self._reply), capacity))
        return len(self._reply)

    def _write_chunk(self, content: bytes) -> None:
        if self._spool.is_full:
            self._send_event("spool_full", b"")
        self._chunks.append((self._spool.size_bytes, len(content)))
        self._spool.append_chunk(content)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent kills this process
    Worker(*map(int, sys.argv[1:])).run()
