"""The Fixpipe that has a quantization word for each column, and the copy of those words."""

from typing import NamedTuple

import numpy as np

from cubesim.platforms.dtypes import BLOCK_BYTES, FRACTAL_LINES
from cubesim.platforms.isa_limits import MAX_COPY_BLOCKS, MAX_COPY_BYTES
from cubesim.simulator.checks import races
from cubesim.simulator.checks.capabilities import require_data_path
from cubesim.simulator.checks.definedness import (
    ALL_DEFINED,
    is_range_defined,
    mark_range,
    require_defined,
)
from cubesim.simulator.checks.operands import (
    ValidationContext,
    get_alignment_bytes,
    require,
    require_address,
    require_destination,
    require_dtype,
    require_in_bounds,
    require_range,
    require_same_dtype,
)
from cubesim.simulator.checks.state import HazardState
from cubesim.simulator.instructions.copies import copy_footprint
from cubesim.simulator.instructions.fixpipe import Fixpipe, copy_strip, get_target
from cubesim.simulator.instructions.fixpipe_quantization import (
    QuantizingFixpipe,
    make_strip_quantization,
)
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.jit.records import view_span
from cubesim.simulator.machine import (
    FB,
    FIXP,
    FLOAT16,
    GM,
    INT8,
    INT64,
    L1,
    UINT8,
    UINT64,
    Footprint,
    TensorContext,
    ceil_div,
    get_memory,
    get_tensor,
    make_contiguous_footprint,
    make_strided_footprint,
    round_up,
)
from cubesim.simulator.timing.state import COMPUTE, ChipState, QueueEntry
from cubesim.simulator.values.quantization import quantize_columns
from cubesim.simulator.values.storage import (
    Storage,
    get_write_target,
    must_commit_atomics,
    view_bytes,
    view_lanes,
)

_WORD_BYTES = 8
_WORD_DTYPE_MASK = 1 << INT64 | 1 << UINT64
_BYTES_PER_CYCLE = 32  # from L1 to FB, in the manual's tables for both families that have one


class ScaleCopy(NamedTuple):
    """Copy equal blocks of quantization words from L1 to the Fixpipe buffer."""

    dst: int
    src: int
    block_elements: int
    blocks: int
    src_pitch: int
    dst_pitch: int

    def get_pipe(self) -> int:
        return FIXP

    def validate(self, context: ValidationContext) -> None:
        require_address(context, "dst", self.dst, 1 << FB)
        require_address(context, "src", self.src, 1 << L1)
        require_data_path(context, L1, FB, "multiply on the vector unit")
        require_same_dtype(context, "dst", self.dst, self.src)
        require_range(context, "block_elements", self.block_elements, 1, MAX_COPY_BYTES)
        require_range(context, "blocks", self.blocks, 1, MAX_COPY_BLOCKS)
        require_range(context, "src_pitch", self.src_pitch, 0, MAX_COPY_BYTES)
        require_range(context, "dst_pitch", self.dst_pitch, 0, MAX_COPY_BYTES)
        source, target = _get_footprints(self, context)
        is_aligned = source.block_bytes % get_alignment_bytes(FB) == 0
        message = "block_elements must cover a multiple of 128 bytes, got {} bytes"
        require(context, is_aligned, message, source.block_bytes)
        require_in_bounds(context, source)
        require_destination(context, target)

    def track(self, hazards: HazardState) -> None:
        source, target = _get_footprints(self, hazards)
        races.record_read(hazards, source)
        races.record_write(hazards, target, True)
        for block in range(self.blocks):
            for offset in range(0, source.block_bytes, BLOCK_BYTES):
                src_byte = source.start_byte + block * source.pitch_bytes + offset
                dst_byte = target.start_byte + block * target.pitch_bytes + offset
                is_defined = is_range_defined(
                    hazards, source.tensor, src_byte, src_byte + BLOCK_BYTES
                )
                bits = ALL_DEFINED if is_defined else 0
                mark_range(hazards, target.tensor, dst_byte, dst_byte + BLOCK_BYTES, bits)

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        entry.action, entry.first_result_cycles = COMPUTE, 1
        entry.cycles = _count_copy_cycles(chip, _get_footprints(self, chip)[0])

    def execute(self, storage: Storage) -> None:
        source, target = _get_footprints(self, storage)
        copy_footprint(storage, source, target, 0, UINT64)


class ChannelFixpipe(NamedTuple):
    """A QuantizingFixpipe whose column j follows the 64-bit quantization word `scales[j]`.

    `scales` is in FB, or in L1, which adds the time of a ScaleCopy. If it is 0, all columns follow
    `word`. values/quantization.py has the fields of a word.
    """

    tile: Fixpipe
    scales: int
    word: int
    relu: bool

    def get_pipe(self) -> int:
        return FIXP

    def disassemble(self) -> tuple[str, dict[str, object]]:
        name, fields = self.tile.disassemble()
        fields |= {"scales": self.scales} if self.scales else {"word": f"{self.word:#x}"}
        return name, fields | {"relu": self.relu}

    def validate(self, context: ValidationContext) -> None:
        _validate_fixpipe(_get_fixpipe(self), context)
        require_dtype(context, "dst", self.tile.dst, 1 << FLOAT16 | 1 << INT8 | 1 << UINT8)
        if self.scales:
            require_address(context, "scales", self.scales, 1 << L1 | 1 << FB)
            require_dtype(context, "scales", self.scales, _WORD_DTYPE_MASK)
            require_in_bounds(context, _get_scales(self, context))

    def track(self, hazards: HazardState) -> None:
        if self.scales:
            races.record_read(hazards, _get_scales(self, hazards))
            require_defined(hazards, _get_scales(self, hazards))
        _track_fixpipe(_get_fixpipe(self), hazards)

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        _cost_fixpipe(_get_fixpipe(self), chip, entry)
        if get_memory(self.scales) == L1:
            entry.cycles += _count_copy_cycles(chip, _get_scales(self, chip))

    def execute(self, storage: Storage) -> None:
        tile = self.tile
        target = get_target(tile, storage)
        if get_memory(tile.dst) == GM and not tile.atomic and must_commit_atomics(storage, target):
            return
        dtype = get_tensor(storage, tile.dst).dtype
        output_buffer, pitch_bytes = get_write_target(storage, target, tile.atomic, dtype)
        scratch = view_span(storage.thread_scratch.scratch_bytes)
        # The words are read first, since dst may overwrite them. The scratch buffer has twice the
        # bytes of L0C, so they fit after a converted strip.
        word_count = round_up(tile.n, FRACTAL_LINES)
        words = scratch[len(scratch) - word_count * _WORD_BYTES :].view(np.int64)
        for column in range(word_count):
            words[column] = _read_word(self, storage, min(column, tile.n - 1))
        for strip in range(ceil_div(tile.n, FRACTAL_LINES)):
            quantization = make_strip_quantization(_get_fixpipe(self), storage, strip)
            strip_words = words[strip * FRACTAL_LINES :]
            quantize_columns(scratch, view_lanes(storage, tile.src), strip_words, quantization)
            copy_strip(tile, storage, output_buffer, pitch_bytes, strip)


_validate_fixpipe = jitable(QuantizingFixpipe.validate)
_track_fixpipe, _cost_fixpipe = jitable(QuantizingFixpipe.track), jitable(QuantizingFixpipe.cost)


@jitable
def _get_fixpipe(fixpipe: ChannelFixpipe) -> QuantizingFixpipe:
    return QuantizingFixpipe(fixpipe.tile, True, fixpipe.word & 0xFFFFFFFF, fixpipe.relu, 0)


@jitable
def _get_scales(fixpipe: ChannelFixpipe, context: TensorContext) -> Footprint:
    return make_contiguous_footprint(context, fixpipe.scales, fixpipe.tile.n)


@jitable
def _read_word(fixpipe: ChannelFixpipe, storage: Storage, column: int) -> int:
    if not fixpipe.scales:
        return fixpipe.word
    scales = _get_scales(fixpipe, storage)
    word: int = view_bytes(storage, scales)[: scales.block_bytes].view(np.int64)[column]
    return word


@jitable
def _count_copy_cycles(chip: ChipState, source: Footprint) -> int:
    """Count the traffic of a copy from L1 to FB, and return its duration."""
    size_bytes = source.blocks * source.block_bytes
    chip.traffic_bytes[L1, FB] += size_bytes
    return ceil_div(size_bytes, _BYTES_PER_CYCLE) + chip.parameters.load_overhead_cycles


@jitable
def _get_footprints(copy: ScaleCopy, context: TensorContext) -> tuple[Footprint, Footprint]:
    """Return the source and target footprints."""
    return (
        make_strided_footprint(context, copy.src, copy.block_elements, copy.blocks, copy.src_pitch),
        make_strided_footprint(context, copy.dst, copy.block_elements, copy.blocks, copy.dst_pitch),
    )
