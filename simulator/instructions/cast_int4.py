"""Cast between float16 and int4. Two int4 share a uint8, with the even index in the low bits."""

from typing import NamedTuple

import numpy as np

from cubesim.platforms.dtypes import BLOCK_BYTES
from cubesim.platforms.isa_limits import REPEAT_BLOCKS, REPEAT_BYTES
from cubesim.simulator.checks.operands import (
    ValidationContext,
    require,
    require_dtype,
    require_range,
)
from cubesim.simulator.checks.propagation import mark_at
from cubesim.simulator.checks.state import HazardState
from cubesim.simulator.checks.strided_operands import (
    is_element_defined,
    record_strided_read,
    record_strided_write,
    require_mask,
    require_strided_in_bounds,
    require_strides,
)
from cubesim.simulator.instructions.repeated_access import (
    MIN_STRIDES,
    describe_mask,
    get_distance,
    require_disjoint,
    set_repeat_cost,
    validate_nonempty,
    view_tensor,
)
from cubesim.simulator.instructions.vector import require_in_ub
from cubesim.simulator.jit.decorators import jit_noinline, jitable
from cubesim.simulator.machine import FLOAT16, INT8, UINT8, VECTOR, TensorContext
from cubesim.simulator.parameters import get_instruction_id, get_repeat_cycles
from cubesim.simulator.repeats import (
    BIT_MASK,
    MASK_WORD_BITS,
    MAX_8_BIT_STRIDE,
    MAX_16_BIT_STRIDE,
    Iteration,
    Repeats,
    StridedOperand,
    Strides,
    get_element_byte,
    get_repeat_end,
    get_span_footprint,
    is_active,
    make_strided_operand,
    resolve_mask,
)
from cubesim.simulator.timing.banks import compute_strided_cycles
from cubesim.simulator.timing.state import ChipState, QueueEntry
from cubesim.simulator.values.element_bits import decode_float, encode_float, load_bits, store_bits
from cubesim.simulator.values.rounding import RoundMode, convert_to_lane
from cubesim.simulator.values.storage import Storage

_CAST = get_instruction_id("Cast")
_HALF_BYTES, _INT4_BITS, _INT4_MASK, _MIN_INT4, _MAX_INT4 = 2, 4, 15, -8, 7
_PAIRS_PER_REPEAT = REPEAT_BYTES // (2 * _HALF_BYTES)
_EVEN_BITS = 0x5555_5555_5555_5555
_MAX_STRIDES = Strides(MAX_16_BIT_STRIDE, MAX_8_BIT_STRIDE)
_DENSE_STRIDES, _DENSE_PACKED_STRIDES = (1, REPEAT_BLOCKS), (1, _PAIRS_PER_REPEAT // BLOCK_BYTES)
_MAX_ROUND_MODE = RoundMode.TRUNC.value


class CastInt4(NamedTuple):
    """Convert from float16 with saturation if `packs`, and otherwise to float16."""

    dst: int
    src: int
    packs: bool
    round_mode: int
    repeats: Repeats

    def get_pipe(self) -> int:
        return VECTOR

    def validate(self, context: ValidationContext) -> None:
        require_in_ub(context, "dst", self.dst)
        require_in_ub(context, "src", self.src)
        require_dtype(context, "dst", self.dst, 1 << (UINT8 if self.packs else FLOAT16))
        require_dtype(context, "src", self.src, 1 << (FLOAT16 if self.packs else UINT8))
        require_range(context, "round_mode", self.round_mode, 0, _MAX_ROUND_MODE * self.packs)
        mask = self.repeats.mask
        require_mask(context, mask, self.repeats.repeat_count, _HALF_BYTES)
        unpaired = mask.low & 1
        if mask.kind == BIT_MASK:
            unpaired = (mask.low ^ mask.low >> 1 | mask.high ^ mask.high >> 1) & _EVEN_BITS
        require(context, unpaired == 0, "the count or mask must cover both int4 of each byte")
        require_strides(context, "dst", self.repeats.dst_strides, MIN_STRIDES, _MAX_STRIDES)
        require_strides(context, "src", self.repeats.a_strides, MIN_STRIDES, _MAX_STRIDES)
        dst, src = _resolve_operands(self, context)
        if validate_nonempty(context, dst.iteration.repeat_count):
            require_strided_in_bounds(context, *dst[:])
            require_strided_in_bounds(context, *src[:])
            dst_span, src_span = get_span_footprint(*dst[:]), get_span_footprint(*src[:])
            is_dense = (
                dst.operand[3:] == _DENSE_PACKED_STRIDES and src.operand[3:] == _DENSE_STRIDES
            )
            if not (self.packs and is_dense and get_distance(context, dst_span, src_span) == 0):
                require_disjoint(context, dst_span, src_span)

    def track(self, hazards: HazardState) -> None:
        dst, src = _resolve_operands(self, hazards)
        if dst.iteration.repeat_count == 0:
            return
        record_strided_read(hazards, *src[:])
        record_strided_write(hazards, *dst[:])
        halves, src_shift, dst_shift = (src, 0, 1) if self.packs else (dst, 1, 0)
        is_defined = True
        for repeat in range(halves.iteration.repeat_count):
            for index in range(get_repeat_end(halves.iteration, repeat)):
                if is_active(halves.iteration, repeat, index):
                    has_source = is_element_defined(
                        hazards, src.operand, repeat, index >> src_shift
                    )
                    is_defined = has_source and (is_defined or index % 2 == 0)
                    byte = get_element_byte(dst.operand, repeat, index >> dst_shift)
                    if index % 2 or not self.packs:
                        location = dst.operand.tensor, byte
                        mark_at(hazards, location, dst.operand.element_bytes, is_defined)

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        dst, src = _resolve_operands(self, chip)
        iteration, halves = src[:] if self.packs else dst[:]
        bank_cycles = compute_strided_cycles(chip, iteration, halves, (halves, halves), False)
        table_cycles = get_repeat_cycles(chip.parameters, _CAST, FLOAT16, INT8)
        set_repeat_cost(chip, entry, iteration.repeat_count, table_cycles, bank_cycles)

    def execute(self, storage: Storage) -> None:
        dst, src = _resolve_operands(self, storage)
        (pairs, packed), halves = (dst[:], src.operand) if self.packs else (src[:], dst.operand)
        half_data = view_tensor(storage, halves.tensor)
        packed_data = view_tensor(storage, packed.tensor)
        for repeat in range(pairs.repeat_count):
            for pair in range(get_repeat_end(pairs, repeat)):
                if not is_active(pairs, repeat, pair):
                    continue
                half_byte = get_element_byte(halves, repeat, 2 * pair)
                packed_byte = get_element_byte(packed, repeat, pair)
                if self.packs:
                    bits = load_bits(half_data, half_byte, 2 * _HALF_BYTES)
                    packed_data[packed_byte] = _pack_pair(bits, self.round_mode)
                else:
                    bits = _unpack_pair(int(packed_data[packed_byte]))
                    store_bits(half_data, half_byte, 2 * _HALF_BYTES, bits)

    def disassemble(self) -> tuple[str, dict[str, object]]:
        """Return the mnemonic and the operands."""
        return "CastToInt4" if self.packs else "CastFromInt4", {
            "dst": self.dst,
            "src": self.src,
            "round_mode": self.round_mode in RoundMode and RoundMode(self.round_mode).name,
            **describe_mask(self.repeats.mask, self.repeats.repeat_count),
            "dst_strides": tuple(self.repeats.dst_strides),
            "src_strides": tuple(self.repeats.a_strides),
        }


class _Access(NamedTuple):
    """An operand with its active elements. Those of the packed operand are bytes."""

    iteration: Iteration
    operand: StridedOperand


@jit_noinline
def _resolve_operands(cast: CastInt4, context: TensorContext) -> tuple[_Access, _Access]:
    """Return dst and src."""
    halves = resolve_mask(cast.repeats.mask, cast.repeats.repeat_count, _HALF_BYTES)
    pair_bits = 0
    for pair in range(_PAIRS_PER_REPEAT):
        word = halves.low if 2 * pair < MASK_WORD_BITS else halves.high
        pair_bits |= (word >> 2 * pair % MASK_WORD_BITS & 1) << pair
    ends = halves.end // 2, halves.last_end // 2
    pairs = Iteration(halves.repeat_count, _PAIRS_PER_REPEAT, pair_bits, -1, *ends)
    dst = make_strided_operand(context, cast.dst, cast.repeats.dst_strides)
    src = make_strided_operand(context, cast.src, cast.repeats.a_strides)
    if cast.packs:
        return _Access(pairs, dst), _Access(halves, src)
    return _Access(halves, dst), _Access(pairs, src)


@jitable
def _pack_pair(half_bits: int, round_mode: int) -> int:
    byte = 0
    for index in range(2):
        value = decode_float(half_bits >> 16 * index & 0xFFFF, FLOAT16)
        integer = min(max(convert_to_lane(float(value), INT8, round_mode), _MIN_INT4), _MAX_INT4)
        byte |= (integer & _INT4_MASK) << _INT4_BITS * index
    return byte


@jitable
def _unpack_pair(byte: int) -> int:
    half_bits = 0
    for index in range(2):
        integer = ((byte >> _INT4_BITS * index) - _MIN_INT4 & _INT4_MASK) + _MIN_INT4
        half_bits |= encode_float(np.float32(integer), FLOAT16, False) << 16 * index
    return half_bits
