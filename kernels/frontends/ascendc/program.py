"""The program of an Ascend C kernel: its recorded calls, decoded in batches on demand."""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle

import numpy as np

from cubesim.kernels.frontends.ascendc.call_builder import CallBuilder, ConvolutionPlans
from cubesim.kernels.frontends.ascendc.convolutions import ConvolutionTable
from cubesim.kernels.frontends.ascendc.decoder import DecoderState, decode_records
from cubesim.kernels.frontends.ascendc.protocol import CHUNK_WORDS
from cubesim.kernels.frontends.ascendc.remedies import translate_remedy
from cubesim.kernels.frontends.ascendc.translation_unit import TranslationUnit
from cubesim.platforms.support.errors import KernelBodyError
from cubesim.simulator.encoding import get_word_count
from cubesim.simulator.jit.decorators import jit_entry_point
from cubesim.simulator.jit.dispatch import WORD_BYTES
from cubesim.simulator.jit.records import Array, allocate_records, bind_span
from cubesim.simulator.program.batches import BATCH_WORDS, BUFFER_WORDS, Batch, StreamedProgram
from cubesim.simulator.program.memory_plan import VECTOR_CORE, MemoryPlan

_MAX_CALL_WORDS = 1 << 20  # that one call may emit; the pages are touched only if it does


class Spool:
    """A temporary file of call records, so that memory does not grow with a kernel's length.

    Attributes:
        file: The file, which the kernel's process appends to.
        chunks: For each core, the (offset, size) of its records, in bytes.
        convolutions: The tilings that the records of convolution objects refer to.
    """

    def __init__(self, core_count: int) -> None:
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        self.chunks: list[list[tuple[int, int]]] = [[] for _ in range(core_count)]
        self.convolutions = ConvolutionTable()


class CoreDecoder:
    """Decodes one core's chunks, in order.

    Attributes:
        state: A one-element array of DecoderState.
    """

    def __init__(self, plan: MemoryPlan, spool: Spool, unit: TranslationUnit, core: int) -> None:
        self._spool, self._unit, self._core = spool, unit, core
        self.state, self._builder = allocate_records(DecoderState), allocate_records(CallBuilder)
        self._records = np.empty(CHUNK_WORDS, np.int64)
        self._words = np.empty(BATCH_WORDS + _MAX_CALL_WORDS, np.int64)
        plan.bind_tables(self._builder)
        bind_span(self._builder["words"], self._words)

    def bind_plans(self, plans: ConvolutionPlans) -> None:
        self._plans = plans.bind_copy(self._builder)

    def bind_buffers(self, table: Array) -> None:
        self._table = table  # keeps the span valid
        bind_span(self.state["buffers"], table)

    def decode_chunk(self, offset: int, size_bytes: int) -> Iterator[tuple[Array, int]]:
        """Yield batches of instructions, each with the bytes of the chunk that remain after it."""
        records, cursor = self._records[: size_bytes // WORD_BYTES], 0
        os.preadv(self._spool.file.fileno(), [records.data], offset)
        while cursor < len(records):
            try:
                cursor = decode_records(self.state, self._builder, records, cursor)
                if (end := int(self._builder["end"][0])) > len(self._words):
                    raise ValueError("one call emits too many instructions; split it")
            except (ValueError, TypeError) as error:
                location = self._unit.format_location(int(self.state["location"][0]))
                raise KernelBodyError(f"core {self._core} fails at {location}\n  {error}") from None
            yield self._words[:end], (len(records) - cursor) * WORD_BYTES


class SpooledProgram(StreamedProgram):
    """A program whose instructions are decoded from a spool.

    Args:
        layout: The memory plan.
        spool: The records.
        units: The code of each core.
        tables: The BufferEntry records of each core.
        auto_sync: Whether to insert the vendor compiler's synchronization.
    """

    has_source_lines = True

    def __init__(
        self,
        layout: MemoryPlan,
        spool: Spool,
        units: Sequence[TranslationUnit],
        tables: Sequence[Array],
        auto_sync: bool,
    ) -> None:
        self._plans = spool.convolutions.declare_buffers(layout)
        super().__init__(layout)
        self._spool, self._units, self.tables, self._auto_sync = spool, units, tables, auto_sync
        self._location_lock = threading.Lock()  # timing and values can both be reporting an error
        self._location_readers: dict[int, tuple[int, list[int], Iterator[list[int]]]] = {}

    def make_decoder(self, core: int) -> CoreDecoder:
        decoder = CoreDecoder(self.layout, self._spool, self._units[core], core)
        decoder.bind_buffers(self.tables[core])
        decoder.bind_plans(self._plans)
        decoder.state["has_auto_sync"] = self._auto_sync and self.layout.cores[core] == VECTOR_CORE
        return decoder

    def iter_batches(self, core: int, buffer_count: int = 1) -> Iterator[Batch]:
        batches = self._decode_chunks(self.make_decoder(core), self._spool.chunks[core])
        return batches if buffer_count == 1 else _copy_batches(batches, buffer_count)

    def _decode_chunks(
        self, decoder: CoreDecoder, chunks: Sequence[tuple[int, int]]
    ) -> Iterator[Batch]:
        total_bytes, end_byte = sum(size_bytes for _, size_bytes in chunks), 0
        if not total_bytes:
            yield Batch(np.empty(0, np.int64), True)
        for offset, size_bytes in _coalesce_chunks(chunks):
            end_byte += size_bytes
            for words, remaining_bytes in decoder.decode_chunk(offset, size_bytes):
                decoded_bytes = end_byte - remaining_bytes
                yield Batch(words, decoded_bytes == total_bytes, decoded_bytes / total_bytes)

    def list_source_lines(self) -> list[str]:
        lines = {
            unit.format_location(location) or ""
            for core, unit in enumerate(self._units)
            for locations in self._iterate_locations(core)
            for location in set(locations)
        }
        return sorted(lines)

    def translate_remedy(self, text: str) -> str:
        return translate_remedy(text)

    def get_source_line(self, core: int, number: int) -> str | None:
        with self._location_lock:
            return self._find_source_line(core, number)

    def _find_source_line(self, core: int, number: int) -> str | None:
        """Decode the core again, from where the previous call for it stopped if possible."""
        if number <= self._location_readers.get(core, (number,))[0]:
            self._location_readers[core] = 0, [], self._iterate_locations(core)
        start, locations, batches = self._location_readers[core]
        while number > start + len(locations):
            if (next_locations := next(batches, None)) is None:
                return None
            start, locations = start + len(locations), next_locations
            self._location_readers[core] = start, locations, batches
        return self._units[core].format_location(locations[number - start - 1])

    def _iterate_locations(self, core: int) -> Iterator[list[int]]:
        """Yield the location of each instruction of each batch."""
        decoder, locations = (
            self.make_decoder(core),
            np.empty(BATCH_WORDS + _MAX_CALL_WORDS, np.int64),
        )
        bind_span(decoder.state["locations"], locations)
        for words, *_ in self._decode_chunks(decoder, self._spool.chunks[core]):
            positions = np.empty(len(words), np.int64)
            yield locations[positions[: _list_header_positions(words, positions)]].tolist()


@jit_entry_point
def _list_header_positions(words: Array, positions: Array) -> int:
    position = count = 0
    while position < len(words):
        positions[count], count = position, count + 1
        position += get_word_count(words[position])
    return count


def _copy_batches(batches: Iterable[Batch], buffer_count: int) -> Iterator[Batch]:
    """Copy the batches to a ring of buffers, except those that are too long."""
    buffers = cycle([np.empty(BUFFER_WORDS, np.int64) for _ in range(buffer_count)])
    for batch in batches:
        if len(batch.words) > BUFFER_WORDS:
            yield batch
        else:
            words = next(buffers)[: len(batch.words)]
            words[:] = batch.words
            yield batch._replace(words=words)


def _coalesce_chunks(chunks: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Join the adjacent chunks that requests split a core's records into."""
    start = end = 0
    for offset, size_bytes in chunks:
        if offset != end or end + size_bytes - start > CHUNK_WORDS * WORD_BYTES:
            if end > start:
                yield start, end - start
            start = offset
        end = offset + size_bytes
    if end > start:
        yield start, end - start
