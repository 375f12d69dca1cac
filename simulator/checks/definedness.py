"""Definedness of on-chip data: written from defined data since its slot was last released.

The bitmap has one bit per 32-byte block of L1 and one per byte of UB. An L0 fractal has a 64-bit
word: a bit for each of its 16 lines, then a bit for each element position in a line. An element is
defined if both of its bits are set, which represents any partial fractal.

Most slots are written sequentially from offset 0, so a tensor's state is normally just the length
of its defined prefix. Its bitmap is materialized on demand.
"""

from cubesim.platforms.dtypes import BLOCK_BYTES, FRACTAL_LINES
from cubesim.simulator.checks.state import UNDEFINED, HazardState, record_fault
from cubesim.simulator.jit.decorators import jit_noinline, jitable
from cubesim.simulator.jit.records import view_span
from cubesim.simulator.machine import L0C, NO_TENSOR, Footprint, get_end_byte

# For each memory, log2 of the bytes per bitmap bit.
BIT_SHIFTS = (0, 5, 3, 3, 4, 0, 5, 5)
WORD_BITS = 64
ALL_DEFINED = -1
MATERIALIZED = -1  # value of defined_prefix when the tensor's state is in the bitmap


@jitable
def get_bit_index(state: HazardState, tensor: int, byte_offset: int) -> int:
    """Return the bitmap index of a byte of a tensor, materializing the bitmap if necessary."""
    if state.defined_prefix[tensor] != MATERIALIZED:
        _materialize_bitmap(state, tensor)
    return _compute_bit_index(state, tensor, byte_offset)


@jitable
def _compute_bit_index(state: HazardState, tensor_id: int, byte_offset: int) -> int:
    tensor = view_span(state.tensors)[tensor_id]
    first_bit = state.first_defined_bit[tensor.memory]
    bit: int = first_bit + ((tensor.start_byte + byte_offset) >> BIT_SHIFTS[tensor.memory])
    return bit


@jit_noinline
def _materialize_bitmap(state: HazardState, tensor: int) -> None:
    prefix_bytes, size_bytes = (
        state.defined_prefix[tensor],
        view_span(state.tensors)[tensor].size_bytes,
    )
    state.defined_prefix[tensor] = MATERIALIZED
    first_bit = _compute_bit_index(state, tensor, 0)
    _mark_bits(state, first_bit, _compute_bit_index(state, tensor, size_bytes - 1), 0)
    if prefix_bytes:
        _mark_bits(
            state, first_bit, _compute_bit_index(state, tensor, prefix_bytes - 1), ALL_DEFINED
        )


@jitable
def is_bit_set(state: HazardState, bit: int) -> int:
    """Return the bitmap's bit at index `bit`, as 0 or 1."""
    word: int = view_span(state.defined)[bit // WORD_BITS]
    return (word >> (bit % WORD_BITS)) & 1


@jitable
def make_low_mask(count: int) -> int:
    """Return a word with the low `count` bits set, for `count` in [0, 63]."""
    return (1 << count) - 1


@jitable
def get_fractal_line_bits(state: HazardState, first_bit: int) -> int:
    """Return the 16 line bits of the L1 fractal that starts at `first_bit`."""
    words, shift = view_span(state.defined), first_bit % WORD_BITS
    bits: int = words[first_bit // WORD_BITS] >> shift
    if shift > WORD_BITS - FRACTAL_LINES:
        low_bit_count = WORD_BITS - shift
        bits = (bits & make_low_mask(low_bit_count)) | (
            words[first_bit // WORD_BITS + 1] << low_bit_count
        )
    return bits & make_low_mask(FRACTAL_LINES)


@jitable
def _compute_edge_masks(first_bit: int, last_bit: int) -> tuple[int, int]:
    """Return the masks of the inclusive bit range within its first and last words."""
    head_mask, tail_mask = (
        ALL_DEFINED << (first_bit % WORD_BITS),
        ~((ALL_DEFINED << (last_bit % WORD_BITS)) << 1),
    )
    if first_bit // WORD_BITS == last_bit // WORD_BITS:
        return head_mask & tail_mask, head_mask & tail_mask
    return head_mask, tail_mask


@jitable
def mark_range(state: HazardState, tensor: int, start_byte: int, end_byte: int, value: int) -> None:
    """Set the state of bytes [start_byte, end_byte) to `value`, which is ALL_DEFINED or 0."""
    prefix_bytes = state.defined_prefix[tensor]
    if value == ALL_DEFINED and start_byte <= prefix_bytes:
        state.defined_prefix[tensor] = max(prefix_bytes, end_byte)
    else:
        _mark_bytes(state, tensor, start_byte, end_byte, value)


@jit_noinline
def _mark_bytes(
    state: HazardState, tensor: int, start_byte: int, end_byte: int, value: int
) -> None:
    _mark_bits(
        state,
        get_bit_index(state, tensor, start_byte),
        get_bit_index(state, tensor, end_byte - 1),
        value,
    )


@jit_noinline
def _mark_bits(state: HazardState, first_bit: int, last_bit: int, value: int) -> None:
    head_mask, tail_mask = _compute_edge_masks(first_bit, last_bit)
    words = view_span(state.defined)[first_bit // WORD_BITS : last_bit // WORD_BITS + 1]
    head_word = (words[0] & ~head_mask) | (value & head_mask)
    tail_word = (words[-1] & ~tail_mask) | (value & tail_mask)
    for index in range(len(words)):
        words[index] = value
    words[0], words[-1] = head_word, tail_word


@jitable
def is_range_defined(state: HazardState, tensor: int, start_byte: int, end_byte: int) -> bool:
    """Return whether bytes [start_byte, end_byte) of a tensor are defined."""
    prefix_bytes: int = state.defined_prefix[tensor]
    if prefix_bytes != MATERIALIZED:
        return end_byte <= prefix_bytes
    return _are_all_bits_set(state, tensor, start_byte, end_byte)


@jit_noinline
def _are_all_bits_set(state: HazardState, tensor: int, start_byte: int, end_byte: int) -> bool:
    first_bit, last_bit = (
        _compute_bit_index(state, tensor, start_byte),
        _compute_bit_index(state, tensor, end_byte - 1),
    )
    head_mask, tail_mask = _compute_edge_masks(first_bit, last_bit)
    words = view_span(state.defined)
    intersection: int = (words[first_bit // WORD_BITS] | ~head_mask) & (
        words[last_bit // WORD_BITS] | ~tail_mask
    )
    inner_words = words[first_bit // WORD_BITS + 1 : last_bit // WORD_BITS]
    for index in range(len(inner_words)):
        intersection &= inner_words[index]
    return intersection == ALL_DEFINED


@jitable
def is_span_defined(state: HazardState, footprint: Footprint) -> bool:
    """Return whether the footprint's blocks and the gaps between them are defined (fast path)."""
    return is_range_defined(state, footprint.tensor, footprint.start_byte, get_end_byte(footprint))


@jitable
def mark_defined(state: HazardState, footprint: Footprint) -> None:
    """Mark the footprint's blocks as defined."""
    if footprint.blocks == 1 or footprint.pitch_bytes == footprint.block_bytes:
        mark_range(
            state, footprint.tensor, footprint.start_byte, get_end_byte(footprint), ALL_DEFINED
        )
    elif not is_span_defined(state, footprint):
        _mark_blocks_defined(state, footprint)


@jit_noinline
def _mark_blocks_defined(state: HazardState, footprint: Footprint) -> None:
    tensor, words = view_span(state.tensors)[footprint.tensor], view_span(state.defined)
    if state.defined_prefix[footprint.tensor] != MATERIALIZED:
        _materialize_bitmap(state, footprint.tensor)
    base_bit, shift = state.first_defined_bit[tensor.memory], BIT_SHIFTS[tensor.memory]
    for block in range(footprint.blocks):
        start_byte = tensor.start_byte + footprint.start_byte + block * footprint.pitch_bytes
        first_bit = base_bit + (start_byte >> shift)
        last_bit = base_bit + (start_byte + footprint.block_bytes - 1 >> shift)
        if first_bit == last_bit:
            words[first_bit // WORD_BITS] |= 1 << first_bit % WORD_BITS
        else:
            _mark_bits(state, first_bit, last_bit, ALL_DEFINED)


@jit_noinline
def require_defined(state: HazardState, footprint: Footprint) -> None:
    """Record an UNDEFINED fault unless all of the footprint's blocks are defined."""
    if is_span_defined(state, footprint):
        return
    for block in range(footprint.blocks):
        start_byte = footprint.start_byte + block * footprint.pitch_bytes
        if not is_range_defined(
            state, footprint.tensor, start_byte, start_byte + footprint.block_bytes
        ):
            record_fault(state, UNDEFINED, footprint.tensor, 0)


@jit_noinline
def require_storable(state: HazardState, footprint: Footprint, target_tensor: int) -> None:
    """Apply `require_defined` to the source of a copy to GM.

    With persistent buffers, it suffices that each 32-byte block has a defined byte. A workspace
    may also receive the undefined blocks that pad a matrix, so there one defined byte suffices.
    """
    if not state.has_persistent_buffers:
        require_defined(state, footprint)
    elif state.is_workspace[target_tensor]:
        start_byte = footprint.start_byte
        if not is_any_byte_defined(state, footprint.tensor, start_byte, get_end_byte(footprint)):
            record_fault(state, UNDEFINED, footprint.tensor, 0)
    elif not is_span_defined(state, footprint):
        for block in range(footprint.blocks):
            start_byte = footprint.start_byte + block * footprint.pitch_bytes
            end_byte = start_byte + footprint.block_bytes
            for byte in range(start_byte, end_byte, BLOCK_BYTES):
                if not is_any_byte_defined(
                    state, footprint.tensor, byte, min(byte + BLOCK_BYTES, end_byte)
                ):
                    record_fault(state, UNDEFINED, footprint.tensor, 0)


@jitable
def is_any_byte_defined(state: HazardState, tensor: int, start_byte: int, end_byte: int) -> bool:
    for byte in range(start_byte, end_byte):
        if is_range_defined(state, tensor, byte, byte + 1):
            return True
    return False


@jitable
def release_slot(state: HazardState, slot: int) -> None:
    """Mark `slot` and its companion tensors as undefined, unless buffers are persistent."""
    while slot != NO_TENSOR:
        tensor = view_span(state.tensors)[slot]
        if tensor.memory == L0C:
            state.last_accumulator = 0
        if not state.has_persistent_buffers:
            state.defined_prefix[slot] = 0
            if state.is_exact:  # tensors may alias, which only the bitmap represents
                _materialize_bitmap(state, slot)
        slot = tensor.companion


@jitable
def make_fractal_word(line_bits: int, element_bits: int) -> int:
    """Pack the line bits and the element bits of an L0 fractal."""
    return (line_bits & make_low_mask(FRACTAL_LINES)) | (element_bits << FRACTAL_LINES)


@jitable
def make_partial_fractal_word(line_count: int, element_count: int, line_elements: int) -> int:
    """Return the word of a fractal with `line_count` x `element_count` defined elements."""
    element_bits = ALL_DEFINED if element_count >= line_elements else make_low_mask(element_count)
    return make_fractal_word(make_low_mask(min(line_count, FRACTAL_LINES)), element_bits)


@jitable
def get_first_word_index(state: HazardState, footprint: Footprint) -> int:
    """Return the bitmap word index of the first fractal of an L0 footprint."""
    return get_bit_index(state, footprint.tensor, footprint.start_byte) // WORD_BITS
