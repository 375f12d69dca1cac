"""Gather and Gatherb, which read elements or blocks at byte offsets that are data."""

from typing import NamedTuple

from cubesim.platforms.dtypes import BLOCK_BYTES
from cubesim.platforms.isa_limits import REPEAT_BLOCKS
from cubesim.platforms.platform import MAX_BUFFER_BYTES
from cubesim.simulator.checks.definedness import ALL_DEFINED
from cubesim.simulator.checks.operands import (
    ValidationContext,
    require,
    require_dtype,
    require_range,
)
from cubesim.simulator.checks.propagation import is_any_defined
from cubesim.simulator.checks.state import UNDEFINED, HazardState, record_fault
from cubesim.simulator.checks.strided_operands import (
    is_strided_defined,
    mark_strided,
    record_strided_write,
    require_mask,
    require_strides,
)
from cubesim.simulator.instructions.repeated_access import (
    MAX_STRIDES,
    MIN_STRIDES,
    WORD_DTYPE_MASK,
    describe_mask,
    get_distance,
    get_table_cycles,
    make_block_operand,
    make_span,
    record_data_fault,
    record_footprint,
    require_disjoint,
    require_operands,
    require_span_in_bounds,
    set_repeat_cost,
    validate_nonempty,
    view_tensor,
)
from cubesim.simulator.instructions.vector import require_in_ub
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.machine import (
    VECTOR,
    Footprint,
    TensorContext,
    get_end_byte,
    get_tensor,
    make_contiguous_footprint,
)
from cubesim.simulator.parameters import get_instruction_id
from cubesim.simulator.repeats import (
    COUNT_MASK,
    Iteration,
    Mask,
    StridedOperand,
    Strides,
    get_element_byte,
    get_repeat_end,
    get_span_footprint,
    is_active,
    make_strided_operand,
    resolve_mask,
)
from cubesim.simulator.timing.state import ChipState, QueueEntry
from cubesim.simulator.values.element_bits import load_bits, store_bits
from cubesim.simulator.values.moves import BlockCopy, copy_blocks
from cubesim.simulator.values.storage import Storage

_GATHER, _GATHERB = map(get_instruction_id, ("Gather", "Gatherb"))
_OFFSET_BYTES = 4
_OFFSETS_PER_BLOCK = BLOCK_BYTES // _OFFSET_BYTES
_MAX_NARROW_INDEX = 0xFFFF  # of an 8-bit element


class Gather(NamedTuple):
    """dst[i] = the element or block at byte `src_base_bytes + offsets[i]` of src."""

    gathers_blocks: bool
    dst: int
    src: int
    offsets: int
    src_base_bytes: int
    src_count: int  # the elements from src that the offsets can reach; 0 for all of its tensor
    element_mask: Mask
    repeat_count: int
    dst_strides: Strides

    def get_pipe(self) -> int:
        return VECTOR

    def validate(self, context: ValidationContext) -> None:
        require_operands(context, _get_instruction_id(self), self.dst, self.src)
        require_in_ub(context, "offsets", self.offsets)
        require_dtype(context, "offsets", self.offsets, WORD_DTYPE_MASK)
        require_range(context, "src_base_bytes", self.src_base_bytes, 0, MAX_BUFFER_BYTES)
        require_range(context, "src_count", self.src_count, 0, MAX_BUFFER_BYTES)
        require_strides(context, "dst", self.dst_strides, MIN_STRIDES, MAX_STRIDES)
        iteration, dst, offsets = _resolve_operands(self, context)
        require_mask(context, self.element_mask, self.repeat_count, dst.element_bytes)
        if not self.gathers_blocks:
            _validate_element_form(self, context, dst)
        if not validate_nonempty(context, iteration.repeat_count):
            return
        dst_span, src = get_span_footprint(iteration, dst), _get_reachable_range(self, context)
        offset_span = get_span_footprint(iteration, offsets)
        require_span_in_bounds(context, dst_span, BLOCK_BYTES)
        require_span_in_bounds(context, offset_span, BLOCK_BYTES)
        require_span_in_bounds(
            context, make_contiguous_footprint(context, self.src, 1), BLOCK_BYTES
        )
        message = "src must have at least {} bytes after src_base_bytes"
        require(context, src.block_bytes >= dst.element_bytes, message, dst.element_bytes)
        require_span_in_bounds(context, src, 1)
        require_disjoint(context, dst_span, make_span(src.tensor, src.start_byte, 1))
        is_in_place = get_distance(context, dst_span, offset_span) == 0
        if not (is_in_place and dst[2:] == offsets[2:]):
            require_disjoint(context, dst_span, offset_span)

    def track(self, hazards: HazardState) -> None:
        iteration, dst, offsets = _resolve_operands(self, hazards)
        if iteration.repeat_count == 0:
            return
        src = _get_reachable_range(self, hazards)
        record_footprint(hazards, src, False)
        record_footprint(hazards, get_span_footprint(iteration, offsets), False)
        if not is_strided_defined(hazards, iteration, offsets):
            record_fault(hazards, UNDEFINED, offsets.tensor, 0)
        record_strided_write(hazards, iteration, dst)
        is_defined = is_any_defined(hazards, (src.tensor, src.start_byte), src.block_bytes)
        mark_strided(hazards, iteration, dst, ALL_DEFINED if is_defined else 0)

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        table_cycles = get_table_cycles(chip, _get_instruction_id(self), self.dst, self.src)
        set_repeat_cost(
            chip, entry, _resolve_operands(self, chip)[0].repeat_count, table_cycles, 0.0
        )

    def execute(self, storage: Storage) -> None:
        iteration, dst, offsets = _resolve_operands(self, storage)
        if iteration.repeat_count == 0:
            return
        src, size = _get_reachable_range(self, storage), dst.element_bytes
        target, source = view_tensor(storage, dst.tensor), view_tensor(storage, src.tensor)
        dst_span = get_span_footprint(iteration, dst)
        dst_offset = get_distance(storage, src, dst_span)
        max_offset = src.block_bytes - size
        if size == 1:
            max_offset = min(max_offset, _MAX_NARROW_INDEX)
        for repeat in range(iteration.repeat_count):
            for index in range(get_repeat_end(iteration, repeat)):
                if not is_active(iteration, repeat, index):
                    continue
                byte = get_element_byte(offsets, repeat, index)
                offset = load_bits(view_tensor(storage, offsets.tensor), byte, _OFFSET_BYTES)
                is_in_dst = 0 <= offset - dst_offset < dst_span.block_bytes
                if offset > max_offset or offset & (size - 1) or is_in_dst:
                    record_data_fault(storage, offset)
                    return
                dst_byte, src_byte = get_element_byte(dst, repeat, index), src.start_byte + offset
                if self.gathers_blocks:
                    copy_blocks(target, source, BlockCopy(dst_byte, 0, src_byte, 0, 1, BLOCK_BYTES))
                else:
                    store_bits(target, dst_byte, size, load_bits(source, src_byte, size))

    def describe_data_fault(self, offset: int) -> str:
        unit = "32 bytes" if self.gathers_blocks else "the element size"
        return (
            f"offsets holds {offset:,}, but an offset must count bytes, be a multiple of {unit}, "
            "and lie within src and outside dst"
        )

    def disassemble(self) -> tuple[str, dict[str, object]]:
        """Return the mnemonic and the operands."""
        return "Gatherb" if self.gathers_blocks else "Gather", {
            "dst": self.dst,
            "src": self.src,
            "offsets": self.offsets,
            "src_base_bytes": self.src_base_bytes or False,
            "src_count": self.src_count or False,
            **describe_mask(self.element_mask, self.repeat_count),
            "dst_strides": tuple(self.dst_strides),
        }


@jitable
def _get_instruction_id(gather: Gather) -> int:
    return _GATHERB if gather.gathers_blocks else _GATHER


@jitable
def _resolve_operands(
    gather: Gather, context: TensorContext
) -> tuple[Iteration, StridedOperand, StridedOperand]:
    """Return the iteration, dst and the offsets."""
    dst = make_strided_operand(context, gather.dst, gather.dst_strides)
    if gather.gathers_blocks:
        dst = make_block_operand(context, gather.dst, gather.dst_strides)
    iteration = resolve_mask(gather.element_mask, gather.repeat_count, dst.element_bytes)
    offset_strides = Strides(1, iteration.repeat_elements // _OFFSETS_PER_BLOCK)
    return iteration, dst, make_strided_operand(context, gather.offsets, offset_strides)


@jitable
def _get_reachable_range(gather: Gather, context: TensorContext) -> Footprint:
    """Return the range of src that valid offsets can address."""
    src = make_contiguous_footprint(context, gather.src, gather.src_count)
    end_byte = get_end_byte(src) if gather.src_count else get_tensor(context, gather.src).size_bytes
    start_byte = src.start_byte + gather.src_base_bytes
    return make_span(src.tensor, start_byte, end_byte - start_byte)


@jitable
def _validate_element_form(gather: Gather, context: ValidationContext, dst: StridedOperand) -> None:
    message = "the block stride of dst must be 1, got {}"
    require(context, dst.block_stride == 1, message, dst.block_stride)
    message = "src_base_bytes must be a multiple of the element size, got {}"
    require(context, gather.src_base_bytes % dst.element_bytes == 0, message, gather.src_base_bytes)
    is_count_form = gather.element_mask.kind == COUNT_MASK and dst.repeat_stride == REPEAT_BLOCKS
    message = "8-bit elements need a count, not Repeats"
    require(context, dst.element_bytes > 1 or is_count_form, message)
