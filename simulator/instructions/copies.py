"""DataCopy between GM and a core's buffers, and the rules that all transfers with GM share."""

from typing import NamedTuple

from cubesim.platforms.dtypes import BLOCK_BYTES
from cubesim.platforms.isa_limits import (
    MAX_COPY_BLOCKS,
    MAX_COPY_BYTES,
    MAX_PADDED_COPY_BYTES,
    MAX_PADDED_COPY_GAP_BYTES,
)
from cubesim.simulator.checks import races
from cubesim.simulator.checks.capabilities import require_data_path, require_supported
from cubesim.simulator.checks.definedness import mark_defined, require_storable
from cubesim.simulator.checks.gm_log import log_access
from cubesim.simulator.checks.operands import (
    MAX_OPERAND,
    ValidationContext,
    require,
    require_address,
    require_destination,
    require_dtype,
    require_in_bounds,
    require_range,
    require_same_dtype,
)
from cubesim.simulator.checks.state import READ, WRITE, HazardState
from cubesim.simulator.checks.undefined_reads import ByteRange, mark_copied_bytes_undefined
from cubesim.simulator.jit.decorators import jit_noinline, jitable
from cubesim.simulator.machine import (
    GM,
    L1,
    MTE2,
    MTE3,
    UB,
    Footprint,
    TensorContext,
    get_element_shift,
    get_memory,
    get_tensor,
    make_contiguous_footprint,
    make_strided_footprint,
)
from cubesim.simulator.parameters import get_instruction_id
from cubesim.simulator.timing.memory import BYPASSES_L2, set_transfer_cost
from cubesim.simulator.timing.state import ChipState, QueueEntry
from cubesim.simulator.values.atomics import ATOMIC_DTYPE_MASK, AtomicMode
from cubesim.simulator.values.moves import BlockCopy, copy_blocks
from cubesim.simulator.values.patterns import pad_with_first_elements
from cubesim.simulator.values.storage import (
    Storage,
    get_write_target,
    must_commit_atomics,
    view_bytes,
)

_DATA_COPY, DATA_COPY_PAD, _SIGNED_GAP, _L2_CACHE_HINT = map(
    get_instruction_id, ("DataCopy", "DataCopyPad", "DataCopyPad:signed_gap", "L2CacheHint")
)
_ATOMIC_INSTRUCTIONS = tuple(map(get_instruction_id, ("AtomicAdd", "AtomicMax", "AtomicMin")))
_ATOMIC_LABELS = (False, True, "MAX", "MIN")  # in listings, by AtomicMode


class DataCopy(NamedTuple):
    """Copy equal blocks from GM to L1 or UB, or back.

    With L1, a block is a multiple of 32 bytes. With UB, a chip that has DataCopyPad takes any
    length: each block starts on a 32-byte boundary in UB, and a copy to UB repeats the block's
    first element up to the next boundary.
    """

    dst: int
    src: int
    block_elements: int
    blocks: int
    src_pitch: int
    dst_pitch: int
    atomic: int  # an AtomicMode
    reinterprets: bool  # src is read as dst's dtype, like Ascend C's ReinterpretCast
    bypasses_l2: bool

    def get_pipe(self) -> int:
        return MTE3 if get_memory(self.dst) == GM else MTE2

    def validate(self, context: ValidationContext) -> None:
        require_gm_path(context, self.dst, self.src)
        if not self.reinterprets:
            require_same_dtype(context, "dst", self.dst, self.src)
        tensor = get_tensor(context, self.dst)
        require_supported(context, _DATA_COPY, tensor.dtype, tensor.dtype)
        max_elements = MAX_PADDED_COPY_BYTES >> get_element_shift(tensor.element_bytes)
        require_range(context, "block_elements", self.block_elements, 1, max_elements)
        require_range(context, "blocks", self.blocks, 1, MAX_COPY_BLOCKS)
        require_range(context, "src_pitch", self.src_pitch, 0, MAX_OPERAND)
        require_range(context, "dst_pitch", self.dst_pitch, 0, MAX_OPERAND)
        source, target = _get_footprints(self, context)
        if not (_has_block_operands(source) and _has_block_operands(target)):
            _validate_byte_operands(self, context)
        require_in_bounds(context, source)
        require_destination(context, target)
        if self.atomic:
            require_atomic(context, self.dst, self.atomic)
        if self.bypasses_l2:
            require_l2_hint(context, self.dst)

    def track(self, hazards: HazardState) -> None:
        source, target = _get_footprints(self, hazards)
        if get_memory(self.dst) == GM:
            track_write_to_gm(hazards, source, target, self.atomic)
        else:
            track_read_from_gm(hazards, source, round_up_blocks(target))

    def mark_undefined(self, hazards: HazardState, gm_range: ByteRange) -> None:
        source, target = _get_footprints(self, hazards)
        element_bytes = get_tensor(hazards, self.dst).element_bytes
        mark_copied_bytes_undefined(hazards, source, target, gm_range, element_bytes)

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        source, target = _get_footprints(self, chip)
        src, dst = get_memory(self.src), get_memory(self.dst)
        access = (get_write_access(self.atomic) if dst == GM else READ) | get_l2_flag(
            self.bypasses_l2
        )
        set_copy_cost(chip, entry, (src, dst), target if dst == GM else source, access)

    def execute(self, storage: Storage) -> None:
        source, target = _get_footprints(self, storage)
        writes_gm, tensor = get_memory(self.dst) == GM, get_tensor(storage, self.dst)
        if not self.atomic and must_commit_atomics(storage, target if writes_gm else source):
            return
        copy_footprint(storage, source, target, self.atomic, tensor.dtype)
        if target.block_bytes & (BLOCK_BYTES - 1) and not writes_gm:
            pad_with_first_elements(view_bytes(storage, target), target, tensor.element_bytes)

    def disassemble(self) -> tuple[str, dict[str, object]]:
        """Return the mnemonic and the operands."""
        return "DataCopy", self._asdict() | {"atomic": format_atomic_mode(self.atomic)}


@jitable
def _get_footprints(copy: DataCopy, context: TensorContext) -> tuple[Footprint, Footprint]:
    """Return the source and target footprints, without padding."""
    target = make_strided_footprint(
        context, copy.dst, copy.block_elements, copy.blocks, copy.dst_pitch
    )
    start = make_contiguous_footprint(context, copy.src, 0)
    pitch_bytes = copy.src_pitch * get_tensor(context, copy.dst).element_bytes
    return Footprint(
        start.tensor, start.start_byte, target.block_bytes, copy.blocks, pitch_bytes
    ), target


@jitable
def get_gap_bytes(footprint: Footprint) -> int:
    return footprint.pitch_bytes - footprint.block_bytes if footprint.blocks > 1 else 0


@jitable
def round_up_blocks(footprint: Footprint) -> Footprint:
    """Extend each block to a multiple of 32 bytes."""
    block_bytes = (footprint.block_bytes + BLOCK_BYTES - 1) & -BLOCK_BYTES
    return Footprint(
        footprint.tensor, footprint.start_byte, block_bytes, footprint.blocks, footprint.pitch_bytes
    )


@jitable
def _has_block_operands(footprint: Footprint) -> bool:
    """Return whether the length and the gap are 16-bit counts of 32-byte blocks, as in DataCopy."""
    return (footprint.block_bytes | get_gap_bytes(footprint)) & ~MAX_COPY_BYTES == 0


@jit_noinline
def _validate_byte_operands(copy: DataCopy, context: ValidationContext) -> None:
    """Validate a copy that only DataCopyPad can express."""
    source, target = _get_footprints(copy, context)
    writes_gm, dtype = get_memory(copy.dst) == GM, get_tensor(context, copy.dst).dtype
    if get_memory(copy.src if writes_gm else copy.dst) == L1:
        for footprint in (source, target):
            gap_bytes = get_gap_bytes(footprint)
            message = "with L1, block lengths and gaps must be multiples of 32 bytes, got {} bytes"
            require(context, source.block_bytes % BLOCK_BYTES == 0, message, source.block_bytes)
            require(context, gap_bytes % BLOCK_BYTES == 0, message, gap_bytes)
            require_range(context, "the gap between blocks in bytes", gap_bytes, 0, MAX_COPY_BYTES)
        return
    if writes_gm:
        message = "source blocks in UB must not overlap, got a src_pitch of {} bytes"
        require(context, get_gap_bytes(source) >= 0, message, source.pitch_bytes)
        message = "destination blocks must not overlap, got a dst_pitch of {} bytes"
        require(context, get_gap_bytes(target) >= 0, message, target.pitch_bytes)
    require_gm_gap(context, get_gap_bytes(target if writes_gm else source), dtype)
    require_supported(context, DATA_COPY_PAD, dtype, dtype)


@jitable
def require_gm_path(context: ValidationContext, dst: int, src: int) -> None:
    """Require that one operand is in GM, the other in L1 or UB, and that the chip has that path."""
    buffers = 1 << L1 | 1 << UB
    require_address(context, "dst", dst, buffers | 1 << GM)
    require_address(context, "src", src, buffers if get_memory(dst) == GM else 1 << GM)
    alternative = "write results from UB with data_copy, or from L0C with fixpipe"
    require_data_path(context, get_memory(src), get_memory(dst), alternative)


@jitable
def require_gm_gap(context: ValidationContext, gap_bytes: int, dtype: int) -> None:
    """Require that the chip's DataCopyPad can encode the gap between two blocks in GM."""
    if not 0 <= gap_bytes <= MAX_PADDED_COPY_GAP_BYTES:
        require_supported(context, _SIGNED_GAP, dtype, dtype)


@jitable
def require_l2_hint(context: ValidationContext, address: int) -> None:
    dtype = get_tensor(context, address).dtype
    require_supported(context, _L2_CACHE_HINT, dtype, dtype)


@jitable
def require_atomic(context: ValidationContext, dst: int, mode: int, dtype_operand: int = 0) -> None:
    """Require the nonzero AtomicMode `mode` for the dtype of `dtype_operand`, or else of `dst`."""
    require_address(context, "dst of an atomic operation", dst, 1 << GM)
    is_mode = 1 <= mode <= len(_ATOMIC_INSTRUCTIONS)
    require(context, is_mode, "atomic must be a bool or an AtomicMode, got {}", mode)
    address = dtype_operand or dst
    dtype = get_tensor(context, address).dtype
    require_supported(context, _ATOMIC_INSTRUCTIONS[mode - 1 if is_mode else 0], dtype, dtype)
    require_dtype(context, "an atomic operation", address, ATOMIC_DTYPE_MASK)


def format_atomic_mode(mode: int) -> object:
    """Return the value that a listing shows for an `atomic` operand."""
    return _ATOMIC_LABELS[mode] if mode in AtomicMode else mode


@jitable
def get_write_access(atomic: int) -> int:
    """Return the GM access mode for an AtomicMode. Both list add, max and min in that order."""
    return WRITE + atomic


@jitable
def get_l2_flag(bypasses_l2: bool) -> int:
    return BYPASSES_L2 if bypasses_l2 else 0


@jitable
def track_read_from_gm(hazards: HazardState, source: Footprint, target: Footprint) -> None:
    """Track a copy as if `source` were defined. `mark_undefined` corrects that if it is not."""
    log_access(hazards, source, READ)
    races.record_write(hazards, target, False)
    mark_defined(hazards, target)


@jitable
def track_write_to_gm(
    hazards: HazardState, source: Footprint, target: Footprint, atomic: int
) -> None:
    races.record_read(hazards, source)
    require_storable(hazards, source, target.tensor)
    log_access(hazards, target, get_write_access(atomic))


@jitable
def set_copy_cost(
    chip: ChipState, entry: QueueEntry, path: tuple[int, int], gm_footprint: Footprint, access: int
) -> None:
    """Fill in `entry` for a copy along `path`, which is (source memory, destination memory)."""
    (src, dst), parameters = path, chip.parameters
    chip.traffic_bytes[src, dst] += gm_footprint.blocks * gm_footprint.block_bytes
    if src == L1:
        rate = parameters.l1_to_gm_bytes_per_cycle
    elif src == UB:
        rate = parameters.ub_to_gm_bytes_per_cycle
    elif dst == L1:
        rate = parameters.gm_to_l1_bytes_per_cycle
    else:
        rate = parameters.gm_to_ub_bytes_per_cycle
    set_transfer_cost(chip, entry, gm_footprint, access, rate)


@jitable
def copy_footprint(
    storage: Storage, source: Footprint, target: Footprint, atomic: int, dtype: int
) -> None:
    output_buffer, pitch_bytes = get_write_target(storage, target, atomic, dtype)
    block_copy = BlockCopy(
        dst_byte=0,
        dst_pitch=pitch_bytes,
        src_byte=0,
        src_pitch=source.pitch_bytes,
        block_count=source.blocks,
        block_bytes=source.block_bytes,
    )
    copy_blocks(output_buffer, view_bytes(storage, source), block_copy)
