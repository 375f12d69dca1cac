"""The values that a running kernel reads as scalars, computed from the records written so far.

The kernel's buffers are not all known yet, so each on-chip memory is one tensor here.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cubesim.kernels.frontends.ascendc.buffers import Buffer, bind_whole_memories, make_buffer_table
from cubesim.kernels.frontends.ascendc.program import CoreDecoder, Spool, SpooledProgram
from cubesim.kernels.frontends.ascendc.protocol import MAX_GM_TENSORS, REGISTER_FILE_BYTES
from cubesim.kernels.frontends.ascendc.translation_unit import TranslationUnit
from cubesim.simulator.engine.host_memory import allocate_gm_arrays
from cubesim.simulator.engine.incremental_run import IncrementalRun
from cubesim.simulator.jit.records import Array, bind_span
from cubesim.simulator.machine import L1, MEMORY_COUNT, MEMORY_NAMES, UB
from cubesim.simulator.program.batches import Batch
from cubesim.simulator.program.memory_plan import MemoryPlan

_TAINT_BITS = 63


class LiveValues:
    """Executes the recorded calls on demand.

    Args:
        plan: A plan that has only the GM tensors.
        gm_tensor_ids: The tensor id of each GM buffer index.
        spool: The growing records.
        units: The code of each core.
        core_buffers: The growing list of each core's buffers.
        inputs: The packed inputs. The others are zeros, and data that depends on them is tainted.
    """

    def __init__(
        self,
        plan: MemoryPlan,
        gm_tensor_ids: Sequence[int],
        spool: Spool,
        units: Sequence[TranslationUnit],
        core_buffers: Sequence[Sequence[Buffer]],
        inputs: Mapping[str, Array],
    ) -> None:
        self._plan, self._gm_tensor_ids, self._spool = plan, gm_tensor_ids, spool
        self._core_buffers = core_buffers
        self._first_tensor_id = len(plan.tensors) - 1
        for memory in range(1, MEMORY_COUNT):
            is_present = any(memory in core_type.memories for core_type in plan.cores)
            size_bytes = plan.capacity_bytes(memory) * is_present  # an empty one only takes an id
            plan.buffer(MEMORY_NAMES[memory], memory if is_present else L1, "uint8", size_bytes)
        if plan.core_pairing.vector_cores:
            plan.declare_register_file(REGISTER_FILE_BYTES)
        self._missing_inputs = [
            index
            for index, tensor_id in enumerate(gm_tensor_ids)
            if plan.roles.get(tensor_id) in ("input", "inout")
            and plan.names[tensor_id] not in inputs
        ]
        self._gm_taints = np.zeros(MAX_GM_TENSORS, np.int64)
        for index in self._missing_inputs:
            self._gm_taints[index] = 1 << index % _TAINT_BITS
        self._tables = [make_buffer_table([], gm_tensor_ids) for _ in plan.cores]
        self._decoders: dict[int, CoreDecoder] = {}
        self._program = SpooledProgram(plan, spool, units, self._tables, auto_sync=False)
        self._gm = allocate_gm_arrays(plan, inputs)
        streams = [self._iterate_batches(core) for core in range(len(plan.cores))]
        self._run = IncrementalRun(self._program, streams, self._gm)

    def catch_up(self, core: int) -> bool:
        """Execute all records of `core`. Return False if it waits for records not yet written."""
        return self._run.catch_up(core)

    def get_bytes(self, core: int, buffer_index: int, memory: int = UB) -> Array:
        """Return the contents of a GM tensor, or of the core's `memory` for an on-chip buffer."""
        if buffer_index >= MAX_GM_TENSORS:
            return self._run.get_memory_bytes(core, memory)
        return self._gm[self._plan.names[self._gm_tensor_ids[buffer_index]]].view(np.uint8)

    def read_block(self, core: int, buffer_index: int, block: slice) -> bytes:
        """Return the part of `get_bytes` that a scalar read by `core` fetches."""
        return self.get_bytes(core, buffer_index)[block].tobytes()

    def get_memories(self, core: int) -> tuple[int, ...]:
        return self._plan.cores[core].memories

    def find_missing_inputs(self, core: int, buffer_index: int) -> list[str]:
        """Return the inputs that a buffer's contents depend on and that were not given."""
        if not self._missing_inputs:
            return []
        group = self._tables[core]["alias_group"][buffer_index]
        taints = (
            self._gm_taints if group < MAX_GM_TENSORS else self._decoders[core].state["taints"][0]
        )
        return [
            self._plan.names[self._gm_tensor_ids[index]]
            for index in self._missing_inputs
            if taints[group] >> index % _TAINT_BITS & 1
        ]

    def _iterate_batches(self, core: int) -> Iterator[Batch]:
        """Yield the core's batches, and an empty one whenever there are no more records yet."""
        self._decoders[core] = decoder = self._program.make_decoder(core)
        if self._missing_inputs:
            bind_span(decoder.state["gm_taints"], self._gm_taints)
        chunks, chunk_count, buffer_count = self._spool.chunks[core], 0, 0
        while True:
            if buffer_count < (buffer_count := len(self._core_buffers[core])):
                self._update_table(core, decoder)
            if chunk_count == len(chunks):
                yield Batch(np.empty(0, np.int64), False)
                continue
            chunk_count += 1
            yield from self._decode_chunk(core, decoder, chunks[chunk_count - 1])

    def _decode_chunk(
        self, core: int, decoder: CoreDecoder, chunk: tuple[int, int]
    ) -> Iterator[Batch]:
        return (Batch(words, False) for words, _ in decoder.decode_chunk(*chunk) if len(words))

    def _update_table(self, core: int, decoder: CoreDecoder) -> None:
        """Include the core's new buffers, which can renumber and merge its alias groups."""
        old_table, table = (
            self._tables[core],
            make_buffer_table(self._core_buffers[core], self._gm_tensor_ids),
        )
        bind_whole_memories(table, self._core_buffers[core], self._first_tensor_id)
        taints = decoder.state["taints"][0]
        buffer_taints, taints[:] = taints[old_table["alias_group"]], 0
        np.bitwise_or.at(taints, table["alias_group"][: len(old_table)], buffer_taints)
        self._tables[core] = table
        decoder.bind_buffers(table)
