"""The bias table: its copy from L1, and the Mmad that starts from it."""

from typing import NamedTuple

import numpy as np

from cubesim.platforms.dtypes import ACCUMULATOR_BYTES, BLOCK_BYTES, FRACTAL_LINES
from cubesim.platforms.isa_limits import MAX_COPY_BLOCKS, MAX_COPY_BYTES
from cubesim.simulator.checks import races
from cubesim.simulator.checks.capabilities import require_supported
from cubesim.simulator.checks.definedness import (
    ALL_DEFINED,
    is_range_defined,
    is_span_defined,
    make_low_mask,
    mark_range,
    require_defined,
)
from cubesim.simulator.checks.operands import (
    ValidationContext,
    require,
    require_address,
    require_destination,
    require_in_bounds,
    require_range,
    require_same_dtype,
)
from cubesim.simulator.checks.state import HazardState
from cubesim.simulator.instructions.l0_definedness import keep_defined_columns
from cubesim.simulator.instructions.mmad import Mmad
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.machine import (
    BT,
    CUBE,
    FLOAT32,
    L1,
    MTE1,
    Footprint,
    TensorContext,
    ceil_div,
    get_c0,
    get_end_byte,
    get_tensor,
    make_contiguous_footprint,
    make_strided_footprint,
    round_up,
)
from cubesim.simulator.parameters import get_instruction_id
from cubesim.simulator.timing.state import COMPUTE, ChipState, QueueEntry
from cubesim.simulator.values.moves import BlockWidening, widen_blocks
from cubesim.simulator.values.storage import Storage, view_bytes, view_lanes

_BIAS_COPY, _MMAD_BIAS = map(get_instruction_id, ("DataCopy:L1->BT", "MmadBias"))
_BURST_BYTES = 2 * BLOCK_BYTES
_BYTES_PER_CYCLE = 32  # in the manual's tables for both families that have one


class BiasCopy(NamedTuple):
    """Copy equal blocks from L1 to the bias table, widening 16-bit floats to float32."""

    dst: int
    src: int
    block_elements: int
    blocks: int
    src_pitch: int
    dst_pitch: int

    def get_pipe(self) -> int:
        return MTE1

    def validate(self, context: ValidationContext) -> None:
        require_address(context, "dst", self.dst, 1 << BT)
        require_address(context, "src", self.src, 1 << L1)
        require_supported(
            context,
            _BIAS_COPY,
            get_tensor(context, self.src).dtype,
            get_tensor(context, self.dst).dtype,
        )
        require_range(context, "block_elements", self.block_elements, 1, MAX_COPY_BYTES)
        require_range(context, "blocks", self.blocks, 1, MAX_COPY_BLOCKS)
        require_range(context, "src_pitch", self.src_pitch, self.block_elements, MAX_COPY_BYTES)
        require_range(context, "dst_pitch", self.dst_pitch, self.block_elements, MAX_COPY_BYTES)
        source, target = _get_footprints(self, context)
        message = "block_elements must cover a multiple of 64 bytes of src, got {} bytes"
        require(context, source.block_bytes % _BURST_BYTES == 0, message, source.block_bytes)
        require_in_bounds(context, source)
        require_destination(context, target)

    def track(self, hazards: HazardState) -> None:
        source, target = _get_footprints(self, hazards)
        races.record_read(hazards, source)
        races.record_write(hazards, target, False)
        widened_bytes = get_c0(get_tensor(hazards, self.src)) * ACCUMULATOR_BYTES
        for block in range(self.blocks):
            for index in range(source.block_bytes // BLOCK_BYTES):
                src_byte = source.start_byte + block * source.pitch_bytes + index * BLOCK_BYTES
                dst_byte = target.start_byte + block * target.pitch_bytes + index * widened_bytes
                is_defined = is_range_defined(
                    hazards, source.tensor, src_byte, src_byte + BLOCK_BYTES
                )
                mark_range(
                    hazards,
                    target.tensor,
                    dst_byte,
                    dst_byte + widened_bytes,
                    ALL_DEFINED if is_defined else 0,
                )

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        size_bytes = self.blocks * _get_footprints(self, chip)[0].block_bytes
        chip.traffic_bytes[L1, BT] += size_bytes
        entry.action, entry.first_result_cycles = COMPUTE, 1
        entry.cycles = size_bytes // _BYTES_PER_CYCLE + chip.parameters.load_overhead_cycles

    def execute(self, storage: Storage) -> None:
        (source, target), tensor = _get_footprints(self, storage), get_tensor(storage, self.src)
        lanes = view_bytes(storage, target).view(np.float32)
        for block in range(self.blocks):
            widening = BlockWidening(
                dst_lane=block * self.dst_pitch,
                src_byte=block * source.pitch_bytes,
                block_count=source.block_bytes // BLOCK_BYTES,
                src_pitch_bytes=BLOCK_BYTES,
                dtype=tensor.dtype
                if tensor.element_bytes == 2
                else FLOAT32,  # which keeps the bits
                dropped_bits=0,
                ties_away=False,
            )
            widen_blocks(lanes, view_bytes(storage, source), widening)


class MmadBias(NamedTuple):
    """An Mmad in which every row of c starts from the n elements at `bias`."""

    c: int
    a: int
    b: int
    bias: int
    m: int
    n: int
    k: int
    disable_gemv: bool
    k_align: bool

    def get_pipe(self) -> int:
        return CUBE

    def validate(self, context: ValidationContext) -> None:
        _validate_mmad(_get_mmad(self, True), context)
        require_supported(
            context,
            _MMAD_BIAS,
            get_tensor(context, self.a).dtype,
            get_tensor(context, self.c).dtype,
        )
        require_address(context, "bias", self.bias, 1 << BT)
        require_same_dtype(context, "bias", self.bias, self.c)
        require_in_bounds(
            context, make_contiguous_footprint(context, self.bias, round_up(self.n, FRACTAL_LINES))
        )

    def track(self, hazards: HazardState) -> None:
        bias = make_contiguous_footprint(hazards, self.bias, self.n)
        races.record_read(hazards, bias)
        _track_mmad(_get_mmad(self, True), hazards)
        if not is_span_defined(hazards, bias):
            _propagate_undefined_bias(self, hazards, bias)

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        _cost_mmad(_get_mmad(self, True), chip, entry)

    def execute(self, storage: Storage) -> None:
        write_bias_rows(self, storage)
        _execute_mmad(_get_mmad(self, False), storage)


_validate_mmad, _track_mmad = jitable(Mmad.validate), jitable(Mmad.track)
_cost_mmad, _execute_mmad = jitable(Mmad.cost), jitable(Mmad.execute)


@jitable
def _propagate_undefined_bias(mmad: MmadBias, hazards: HazardState, bias: Footprint) -> None:
    """Mark as undefined the columns of c from the first undefined block of the bias onwards.

    Only persistent buffers tolerate that, and the first block is always required.
    """
    required_count = 1 if hazards.has_persistent_buffers else mmad.n
    require_defined(hazards, make_contiguous_footprint(hazards, mmad.bias, required_count))
    end_byte = bias.start_byte + BLOCK_BYTES
    while end_byte < get_end_byte(bias) and is_range_defined(
        hazards, bias.tensor, end_byte, end_byte + 1
    ):
        end_byte += BLOCK_BYTES
    column_count = (end_byte - bias.start_byte) // ACCUMULATOR_BYTES
    strip_elements, strips = (
        round_up(mmad.m, FRACTAL_LINES) * FRACTAL_LINES,
        ceil_div(mmad.n, FRACTAL_LINES),
    )
    c = make_strided_footprint(hazards, mmad.c, strip_elements, strips, strip_elements)
    for strip in range(column_count // FRACTAL_LINES, strips):
        column_bits = make_low_mask(max(column_count - strip * FRACTAL_LINES, 0))
        keep_defined_columns(hazards, c, strip, column_bits)


@jitable
def write_bias_rows(mmad: MmadBias, storage: Storage) -> None:
    """Copy the bias to every row of c."""
    footprint = make_contiguous_footprint(storage, mmad.bias, mmad.n)
    bias, c = view_bytes(storage, footprint).view(np.float32), view_lanes(storage, mmad.c)
    rows = round_up(mmad.m, FRACTAL_LINES)
    for strip in range(ceil_div(mmad.n, FRACTAL_LINES)):
        for row in range(rows):
            for column in range(FRACTAL_LINES):
                c[(strip * rows + row) * FRACTAL_LINES + column] = bias[
                    strip * FRACTAL_LINES + column
                ]


@jitable
def _get_footprints(copy: BiasCopy, context: TensorContext) -> tuple[Footprint, Footprint]:
    """Return the source and target footprints."""
    return (
        make_strided_footprint(context, copy.src, copy.block_elements, copy.blocks, copy.src_pitch),
        make_strided_footprint(context, copy.dst, copy.block_elements, copy.blocks, copy.dst_pitch),
    )


@jitable
def _get_mmad(mmad: MmadBias, init: bool) -> Mmad:
    return Mmad(
        mmad.c, mmad.a, mmad.b, mmad.m, mmad.n, mmad.k, init, mmad.disable_gemv, mmad.k_align
    )
