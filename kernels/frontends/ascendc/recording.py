"""One run of a compiled kernel in a child process: it schedules the cores and serves requests.

A core runs until it ends, or waits for a value that other cores have yet to produce. That
order depends on no timing, so the recorded program is deterministic.
"""

import os
import sys
from collections import deque
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from cubesim.kernels.frontends.ascendc import protocol, shared_calls
from cubesim.kernels.frontends.ascendc.arguments import Tensor
from cubesim.kernels.frontends.ascendc.buffers import Buffer, declare_buffers, name_buffer
from cubesim.kernels.frontends.ascendc.compilation import compile_unit
from cubesim.kernels.frontends.ascendc.compiled_kernel import CompiledKernel
from cubesim.kernels.frontends.ascendc.exit_errors import make_exit_error
from cubesim.kernels.frontends.ascendc.gm_flags import GmFlagAllocator
from cubesim.kernels.frontends.ascendc.matmul_messages import MatmulMessages
from cubesim.kernels.frontends.ascendc.packing import TypeLayout, pack_argument, pack_tensor_list
from cubesim.kernels.frontends.ascendc.process import Event, KernelProcess, ProcessExitError
from cubesim.kernels.frontends.ascendc.program import Spool, SpooledProgram
from cubesim.kernels.frontends.ascendc.protocol import (
    MAX_GM_TENSORS,
    READ_BLOCK_BYTES,
    Declaration,
    DumpRequest,
    RoundRequest,
    TensorAccess,
)
from cubesim.kernels.frontends.ascendc.spin_detection import ReadRequest, SpinDetector
from cubesim.platforms.dtypes import BLOCK_BYTES
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import (
    CubesimError,
    DeadlockError,
    HazardError,
    KernelBodyError,
    LimitError,
    ProblemError,
    TilingError,
)
from cubesim.platforms.support.user_warnings import emit_warning
from cubesim.simulator.engine.validation import create_validation_contexts, iterate_valid_batches
from cubesim.simulator.jit.records import Array
from cubesim.simulator.program.capacity import validate_capacity
from cubesim.simulator.program.memory_plan import CUBE_CORE, VECTOR_CORE
lazy from cubesim.kernels.frontends.ascendc.dumps import format_dump
lazy from cubesim.kernels.frontends.ascendc.live_values import LiveValues

MIN_SPIN_COUNT = 16  # identical iterations of a loop, after which it counts as a poll
_ERROR_TYPES: dict[str, type[CubesimError]] = {
    "fail": KernelBodyError,
    "deadlock": DeadlockError,
    "capacity": TilingError,
}


class SpinError(Exception):
    """A core repeats the same reads, so the kernel needs a PollRecorder."""


class Recorder:
    """Records a kernel once."""

    _writable_access = TensorAccess.WRITABLE

    def __init__(
        self, kernel: CompiledKernel, platform: Platform, inputs: Mapping[str, Array]
    ) -> None:
        self._kernel, self._platform, self._inputs = kernel, platform, inputs
        self._gm_buffers = kernel.list_gm_buffers(platform)
        self._launches = kernel.list_launches(self._gm_buffers)
        self._spool = Spool(len(kernel.units))
        self._core = self._region_base = 0
        self._constants: dict[int, bytes] = {}
        self._hf32_ties_away: bool | None = None
        self._buffers: dict[tuple[int, Declaration], Buffer] = {}
        self._core_buffers: list[list[Buffer]] = [[] for _ in kernel.units]
        self._next_buffer_index = MAX_GM_TENSORS
        self._gm_flags = GmFlagAllocator()
        self._messages = MatmulMessages(kernel, self._gm_flags)
        self._warnings: dict[str, None] = {}
        self._output = ""
        self._spins = [SpinDetector() for _ in kernel.units]
        self._recorded_bytes = [0] * len(kernel.units)
        # Each handler returns the reply, or None if the core must wait for other cores.
        self._handlers: dict[str, Callable[[bytes], bytes | None]] = {
            "start": self._handle_start,
            "argument": self._handle_argument,
            "constant": self._handle_constant,
            "declare": self._handle_declaration,
            "hf32": self._handle_hf32,
            "read": self._handle_read,
            "round": self._handle_round,
            "dump": self._handle_dump,
            "warn": self._handle_warning,
            "matmul_send": lambda data: self._messages.send_message(self._core, data),
            "matmul_receive": lambda data: self._messages.receive_message(self._core, data),
            "convolution": lambda data: self._spool.convolutions.handle_request(data, platform),
            "out_of_bounds": self._handle_out_of_bounds,
            "spool_full": self._handle_full_spool,
        }

    def record_program(self) -> SpooledProgram:
        validate_capacity(self._kernel.make_gm_plan(self._platform, {}, None)[0])
        libraries = {id(unit): unit for unit in self._kernel.units}
        paths = {key: str(compile_unit(unit)) for key, unit in libraries.items()}
        setup = {
            "libraries": [paths[id(unit)] for unit in self._kernel.units],
            "launches": [
                [
                    tuple(launch._replace(block_index=block_index))
                    for block_index in self._kernel.list_block_indices(launch)
                ]
                for launch in self._launches
            ],
            "region_bytes": (1 + len(self._gm_buffers)) << self._launches[0].region_shift,
        }
        has_started = False  # until then, the output is the worker's and not the kernel's
        with KernelProcess(setup, self._spool.file, self._kernel.timeout) as self._process:
            try:
                self._process.start()
                has_started = True
                self._run_cores()
            except ProcessExitError as error:
                output, timeout = self._process.read_output(), self._kernel.timeout
                raise make_exit_error(error.args[0], output, timeout, self._format_prefix) from None
            except HazardError:
                self._validate_operands()
                raise
            finally:
                self._output = self._process.read_output() if has_started else ""
        return self._finish_program()

    def report_messages(self) -> None:
        """Print the kernel's output, and emit its warnings."""
        print(end=self._output)
        for message in self._warnings:
            emit_warning(message)

    def can_read_other_cores(self) -> bool:
        """Return whether a value that the kernel has read as a scalar may be from another core."""
        if len(self._launches) == 1 or "_live_values" not in vars(self):
            return False
        is_writable = np.array(
            [self._get_access(buffer) == self._writable_access for buffer in self._gm_buffers]
        )
        return any(
            segment.category == shared_calls.READS_GM
            for chunk in chain(*self._spool.chunks)
            for segment in shared_calls.split_chunk(self._spool, chunk, is_writable)
        )

    def _run_cores(self) -> None:
        waiting: deque[tuple[int, Event | None]] = deque(
            (core, None) for core in range(len(self._launches))
        )
        blocked_count = 0
        while waiting:
            self._core, event = waiting.popleft()
            blocked_count += 1
            while (reply := self._handle_event(event) if event else b"") is not None:
                event, blocked_count = self._process.resume_core(self._core, reply), 0
                self._spool.chunks[self._core] += event.chunks
                self._recorded_bytes[self._core] += sum(size for _, size in event.chunks)
                if event.name == "finished":
                    self._messages.finish_core(self._core)
                    break
            if event and event.name != "finished":
                waiting.append((self._core, event))
            if blocked_count > len(waiting):
                self._unblock_cores(sorted(core for core, _ in waiting))
                blocked_count = 0

    def _unblock_cores(self, blocked_cores: list[int]) -> None:
        """Let one of the unfinished cores run although all are blocked, or raise DeadlockError."""
        raise DeadlockError(
            f"cores {blocked_cores} deadlock: each waits for a cross-core flag or SyncAll that no "
            "other core reaches"
        )

    def _handle_event(self, event: Event) -> bytes | None:
        if error_type := _ERROR_TYPES.get(event.name):
            raise error_type(f"{self._format_prefix()}\n  {event.data.decode(errors='replace')}")
        return self._handlers[event.name](event.data)

    def _format_prefix(self, verb: str = "fails at") -> str:
        unit = self._kernel.units[self._core]
        location = unit.format_location(self._process.get_location())
        return f"core {self._core} {verb} {location or f'the start of {unit.options.entry_name}'}"

    def _handle_full_spool(self, data: bytes) -> bytes:
        raise LimitError(
            f"{self._format_prefix('is still running at')} after {int(data):,} bytes of calls, "
            "which is the limit, or all that the temporary directory holds; check that its loops "
            "end, or simulate a smaller problem"
        )

    def _handle_start(self, data: bytes) -> bytes:
        self._region_base = int.from_bytes(data, sys.byteorder)
        return bytes(map(self._get_access, self._gm_buffers))

    def _get_access(self, buffer: Tensor | int) -> TensorAccess:
        if isinstance(buffer, int):
            return TensorAccess.CONSTANT
        return TensorAccess.READ_ONLY if buffer.role == "input" else self._writable_access

    def _get_address(self, buffer: Tensor | int) -> int:
        shift = self._launches[0].region_shift
        return self._region_base + (2 * self._gm_buffers.index(buffer) + 3 << shift - 1)

    def _pack_argument(self, index: int, layout: TypeLayout) -> bytes:
        counts = self._kernel.units[self._core].identifier_counts
        value = self._kernel.arguments[index]
        return pack_argument(value, layout, f"arguments[{index}]", self._get_address, counts)

    def _handle_argument(self, data: bytes) -> bytes:
        layout = TypeLayout.parse(data)
        index = layout.argument_index
        value = self._kernel.arguments[index]
        if not (layout.is_pointer and isinstance(value, dict | bytes | tuple)):
            return self._pack_argument(index, layout)
        if isinstance(value, tuple):
            value = pack_tensor_list(value, f"arguments[{index}]", self._get_address)
        if isinstance(value, bytes):
            self._constants[self._gm_buffers.index(index)] = value
        return self._get_address(index).to_bytes(8, sys.byteorder)

    def _handle_constant(self, data: bytes) -> bytes:
        layout = TypeLayout.parse(data)
        index = self._gm_buffers[layout.argument_index]
        assert isinstance(index, int)
        value = self._kernel.arguments[index]
        if isinstance(value, bytes) and len(value) >= len(layout.default_value):
            return value
        self._constants[layout.argument_index] = self._pack_argument(index, layout)
        return self._constants[layout.argument_index]

    def _handle_hf32(self, data: bytes) -> bytes:
        self._hf32_ties_away = any(data)
        return b""

    def _handle_declaration(self, data: bytes) -> bytes:
        """Declare a buffer. Its name follows the Declaration if no variable has it."""
        words = np.frombuffer(data, np.int64, len(Declaration._fields))
        declaration, name = Declaration(*words.tolist()), data[words.nbytes :].decode()
        unit = self._kernel.units[self._core]
        if (key := (id(unit), declaration)) not in self._buffers:
            start = self._next_buffer_index
            self._next_buffer_index += max(declaration.slot_count, 1)
            if self._next_buffer_index > protocol.MAX_BUFFERS:
                raise LimitError(
                    f"{self._format_prefix()}\n  a kernel can place {protocol.MAX_BUFFERS:,} "
                    "distinct tensors; index one large tensor instead"
                )
            locations = [item.declaration.location for item in self._core_buffers[self._core]]
            name = name or name_buffer(
                declaration, unit.lines, locations.count(declaration.location)
            )
            self._buffers[key] = Buffer(declaration, name, range(start, self._next_buffer_index))
        buffer = self._buffers[key]
        memories = (CUBE_CORE if unit is self._kernel.cube_unit else VECTOR_CORE).memories
        if declaration.memory in memories and buffer not in self._core_buffers[self._core]:
            self._core_buffers[self._core].append(buffer)
        return buffer.index_range.start.to_bytes(8, sys.byteorder)

    def _handle_read(self, data: bytes) -> bytes | None:
        index, offset = protocol.decode_operand(data)
        if (reply := self._read_block(index, offset)) is None:
            return None
        spin, end_byte = self._spins[self._core], self._recorded_bytes[self._core]
        start, size_bytes = (self._spool.chunks[self._core] or [(0, 0)])[-1]
        digest = hash((data, os.pread(self._spool.file.fileno(), size_bytes, start), reply))
        spin.add_request(ReadRequest(digest, end_byte, self._count_effects()))
        return (
            self._handle_repetition(reply, index < MAX_GM_TENSORS) if spin.repeat_count else reply
        )

    def _count_effects(self) -> int:
        return 0

    def _handle_repetition(self, reply: bytes, is_gm: bool) -> bytes | None:
        """Answer a read of GM or UB that repeats one from an earlier iteration."""
        if self._spins[self._core].repeat_count >= MIN_SPIN_COUNT:
            raise SpinError
        return reply

    def _read_block(self, index: int, offset: int) -> bytes | None:
        block = slice(start := offset - offset % READ_BLOCK_BYTES, start + READ_BLOCK_BYTES)
        buffer = self._gm_buffers[index] if index < MAX_GM_TENSORS else None
        if isinstance(buffer, int):
            return _pad_block(self._constants.get(index, b"")[block])
        if buffer and buffer.role == "input":
            self._require_inputs([] if buffer.name in self._inputs else [buffer.name])
            return _pad_block(self._inputs[buffer.name].view(np.uint8)[block].tobytes())
        if not self._live_values.catch_up(self._core):
            return None
        self._require_inputs(self._live_values.find_missing_inputs(self._core, index))
        return self._live_values.read_block(self._core, index, block)

    def _handle_round(self, data: bytes) -> bytes:
        request = RoundRequest(*np.frombuffer(data, np.int64).tolist())
        return np.array(self._gm_flags.begin_round(request), np.int64).tobytes()

    def _handle_warning(self, data: bytes) -> bytes:
        self._warnings[data.decode(errors="replace")] = None
        return b""

    def _handle_dump(self, data: bytes) -> bytes | None:
        if not self._live_values.catch_up(self._core):
            return None
        request = DumpRequest(*np.frombuffer(data, np.int64).tolist())
        self._process.write_output(format_dump(self._live_values, self._core, request))
        return b""

    def _require_inputs(self, missing_names: list[str]) -> None:
        if missing_names:
            pronoun = "them" if missing_names[1:] else "it"
            raise ProblemError(
                f"{self._format_prefix('reads a scalar at')} that depends on "
                f"{' and '.join(map(repr, missing_names))}, so the kernel cannot be timed without "
                f"{pronoun}; pass inputs={{{missing_names[0]!r}: ...}}"
            )

    def _handle_out_of_bounds(self, data: bytes) -> bytes:
        index, offset = protocol.decode_operand(data)
        buffer = self._gm_buffers[index] if index < MAX_GM_TENSORS else None
        name = (
            f"arguments[{buffer}]" if isinstance(buffer, int) else buffer.name if buffer else "UB"
        )
        raise HazardError(
            f"{self._format_prefix()}\n  a scalar access to byte {offset:,} is outside {name}"
        )

    @cached_property
    def _live_values(self) -> LiveValues:
        return LiveValues(*self._list_live_value_arguments())

    def _list_live_value_arguments(self) -> tuple[Any, ...]:
        plan, tensor_ids = self._kernel.make_gm_plan(
            self._platform, self._constants, self._hf32_ties_away
        )
        return plan, tensor_ids, self._spool, self._kernel.units, self._core_buffers, self._inputs

    def _finish_program(self) -> SpooledProgram:
        return self._make_program()

    def _make_program(self) -> SpooledProgram:
        plan, tensor_ids = self._kernel.make_gm_plan(
            self._platform, self._constants, self._hf32_ties_away
        )
        tables = declare_buffers(plan, list(map(tuple, self._core_buffers)), tensor_ids)
        return SpooledProgram(plan, self._spool, self._kernel.units, tables, self._kernel.auto_sync)

    def _validate_operands(self) -> None:
        """Raise HazardError, with the buffers' names, for an invalid call among the records."""
        program = self._make_program()
        contexts = create_validation_contexts(program.layout)
        for core in range(len(contexts)):
            deque(iterate_valid_batches(program, core, contexts), maxlen=0)


def _pad_block(data: bytes) -> bytes:
    return data + bytes(-len(data) % BLOCK_BYTES)
