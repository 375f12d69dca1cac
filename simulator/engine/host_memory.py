"""The host memory that backs the simulated cores' buffers."""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from cubesim.platforms.dtypes import ACCUMULATOR_BYTES, BLOCK_BYTES, DTYPES
from cubesim.platforms.isa_limits import MAX_COPY_BLOCKS
from cubesim.platforms.support.integer_math import round_up
from cubesim.simulator.jit.records import (
    Array,
    allocate_records,
    bind_row_spans,
    bind_span,
    get_record_dtype,
)
from cubesim.simulator.machine import DTYPE_NAMES, GM, L0A, L0B, L0C, UB, get_element_shift
from cubesim.simulator.program.memory_plan import MemoryPlan
from cubesim.simulator.values.storage import (
    LANE_BYTES,
    LANE_ELEMENT_SIZES,
    STAGED_BYTES_PER_ROUND,
    StagedAtomic,
    Storage,
    ThreadScratch,
)

_FLOAT32_MANTISSA_BITS = 23
_CACHE_LINE_BYTES = 64
_LANE_ELEMENT_SIZES = {L0A: LANE_ELEMENT_SIZES, L0B: LANE_ELEMENT_SIZES, L0C: (ACCUMULATOR_BYTES,)}
# The previous run's block is reused: page faults on fresh memory would dominate a small run.
_BLOCK_POOL: deque[Array] = deque(maxlen=1)
_MAX_POOLED_BYTES = 1 << 27


def allocate_aligned_bytes(size_bytes: int, is_zeroed: bool = False) -> Array:
    """Allocate bytes aligned to a host cache line, for fast vector loads."""
    unaligned = (np.zeros if is_zeroed else np.empty)(size_bytes + _CACHE_LINE_BYTES, np.uint8)
    return unaligned[-unaligned.ctypes.data % _CACHE_LINE_BYTES :][:size_bytes]


def allocate_gm_arrays(layout: MemoryPlan, packed_inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Return a flat array, with any padding, for each constant and each tensor that has a role.

    A run never modifies `packed_inputs`. A tensor that is absent from it has no initial contents.
    """
    arrays = {}
    for tensor_id in (*layout.roles, *layout.constants):
        tensor, name = layout.tensors[tensor_id], layout.names[tensor_id]
        logical_bytes, contents = layout.get_logical_bytes(tensor_id), packed_inputs.get(name)
        if tensor_id in layout.constants:
            contents = np.frombuffer(layout.constants[tensor_id], np.uint8)
        is_unpadded_input = (
            layout.roles.get(tensor_id) == "input" and logical_bytes == tensor.size_bytes
        )
        if contents is not None and is_unpadded_input:
            arrays[name] = contents
            continue
        data = allocate_aligned_bytes(tensor.size_bytes, layout.has_persistent_buffers)
        data[logical_bytes:] = 0
        if contents is not None:
            data[:logical_bytes] = contents.view(np.uint8)
        arrays[name] = data.view(DTYPES[DTYPE_NAMES[tensor.dtype]])
    return arrays


def remove_padding(layout: MemoryPlan, gm: Mapping[str, Array]) -> dict[str, Array]:
    """Return views of the logical elements of the arrays from `allocate_gm_arrays`."""
    sizes = {layout.names[index]: layout.get_logical_bytes(index) for index in layout.roles}
    return {name: gm[name][: size_bytes // gm[name].itemsize] for name, size_bytes in sizes.items()}


class HostMemory:
    """A Storage record per core and a ThreadScratch record per thread, with their arrays.

    All arrays share one allocation, so that the OS can back it with huge pages on demand.
    """

    def __init__(self, layout: MemoryPlan, gm: Mapping[str, Array], thread_count: int) -> None:
        self._gm = gm
        buffer_bytes = [0, *layout.storage_bytes[GM + 1 :]]
        sizes = [
            sum(_get_lane_array_sizes(memory, size_bytes)) or size_bytes
            for memory, size_bytes in enumerate(buffer_bytes)
        ]
        # An unfolded float32 tile pads its pixels to 16, where L0 pads them to 8.
        # A reduction widens its operand, which may fill UB.
        widened_bytes = LANE_BYTES * max(buffer_bytes[L0A], buffer_bytes[L0B])
        scratch_bytes = 2 * max(BLOCK_BYTES, widened_bytes, buffer_bytes[L0C], buffer_bytes[UB])
        # The instruction that exceeds STAGED_BYTES_PER_ROUND stages at most one full buffer, and
        # pads each of its blocks to 32 bytes.
        staged_bytes = STAGED_BYTES_PER_ROUND + max(buffer_bytes) + MAX_COPY_BLOCKS * BLOCK_BYTES
        header_bytes = staged_bytes // BLOCK_BYTES * get_record_dtype(StagedAtomic).itemsize
        scratch_sizes = [scratch_bytes, staged_bytes, header_bytes]

        core_count = len(layout.cores)
        all_scratch_bytes = thread_count * _sum_aligned_sizes(scratch_sizes)
        total_bytes = all_scratch_bytes + core_count * _sum_aligned_sizes(sizes)
        self._block = (
            allocate_aligned_bytes(total_bytes, is_zeroed=True)
            if layout.has_persistent_buffers
            else _acquire_block(total_bytes)
        )
        self.thread_scratches = _create_thread_scratches(
            *_partition_block(self._block[:all_scratch_bytes], thread_count, scratch_sizes)
        )
        memories = _partition_block(self._block[all_scratch_bytes:total_bytes], core_count, sizes)
        self.core_memories, self.storages = memories, _create_storages(layout, gm, memories)

    def release(self) -> None:
        """Return the allocation to the pool. No thread may use it afterwards."""
        if len(self._block) <= _MAX_POOLED_BYTES:
            _BLOCK_POOL.append(self._block)


def _get_lane_array_sizes(memory: int, size_bytes: int) -> list[int]:
    """Return the host bytes of each lane array of `memory`; empty if it has none or is unused."""
    element_sizes = _LANE_ELEMENT_SIZES.get(memory, ()) if size_bytes else ()
    return [size_bytes // element_bytes * LANE_BYTES for element_bytes in element_sizes]


def _acquire_block(size_bytes: int) -> Array:
    """Return the pooled block if it has at least `size_bytes`, or else a new one."""
    with suppress(IndexError):
        if len(pooled_block := _BLOCK_POOL.pop()) >= size_bytes:
            return pooled_block
    return allocate_aligned_bytes(size_bytes)


def _sum_aligned_sizes(sizes: list[int]) -> int:
    return sum(round_up(size, _CACHE_LINE_BYTES) for size in sizes)


def _partition_block(block: Array, row_count: int, sizes: list[int]) -> list[Array]:
    """Reshape `block` into `row_count` rows, and split it into columns of `sizes` bytes."""
    table = block.reshape(row_count, _sum_aligned_sizes(sizes))
    return [
        table[:, _sum_aligned_sizes(sizes[:index]) :][:, :size] for index, size in enumerate(sizes)
    ]


def _create_thread_scratches(scratch: Array, staged_data: Array, headers: Array) -> Array:
    records = allocate_records(ThreadScratch, len(scratch))
    bind_row_spans(records["scratch_bytes"], scratch)
    bind_row_spans(records["scratch"], scratch.view(np.float32))
    bind_row_spans(records["staged_data"], staged_data)
    bind_row_spans(records["staged"], headers.view(get_record_dtype(StagedAtomic)))
    return records


def _create_storages(layout: MemoryPlan, gm: Mapping[str, Array], memories: list[Array]) -> Array:
    storages = allocate_records(Storage, len(layout.cores))
    layout.bind_tables(storages)
    if layout.hf32:
        storages["dropped_bits"] = _FLOAT32_MANTISSA_BITS - layout.platform.hf32_mantissa_bits
        storages["hf32_ties_away"] = layout.hf32_ties_away
    for tensor_id, tensor in enumerate(layout.tensors[1:], start=1):
        role, name = layout.roles.get(tensor_id), layout.names[tensor_id]
        if tensor.memory == GM or role == "output":
            bind_span(storages["bytes"][:, tensor_id], gm[name].view(np.uint8)[: tensor.size_bytes])
        elif tensor.memory not in _LANE_ELEMENT_SIZES:
            host_bytes = memories[tensor.memory][:, tensor.start_byte :]
            if role == "input":
                host_bytes[:, : gm[name].nbytes] = gm[name].view(np.uint8)
            bind_row_spans(storages["bytes"][:, tensor_id], host_bytes[:, : tensor.size_bytes])
    for memory, element_sizes in _LANE_ELEMENT_SIZES.items():
        if sizes := _get_lane_array_sizes(memory, layout.end_bytes[memory]):
            arrays = _partition_block(memories[memory], len(storages), sizes)
            for element_bytes, lanes in zip(element_sizes, arrays, strict=True):
                spans = storages["lanes"][:, memory, get_element_shift(element_bytes)]
                bind_row_spans(spans, lanes.view(np.float32))
    return storages
