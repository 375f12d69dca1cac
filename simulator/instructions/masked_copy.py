"""Copy: a move within UB under a mask and strides."""

from typing import NamedTuple

from cubesim.platforms.dtypes import BLOCK_BYTES
from cubesim.platforms.isa_limits import REPEAT_BLOCKS
from cubesim.simulator.checks.operands import ValidationContext, require, require_range
from cubesim.simulator.checks.propagation import copy_definedness
from cubesim.simulator.checks.state import HazardState
from cubesim.simulator.checks.strided_operands import (
    find_contiguous_run,
    require_mask,
    require_strided_in_bounds,
    require_strides,
)
from cubesim.simulator.checks.strided_overlap import require_legal_overlap
from cubesim.simulator.instructions.repeated_access import (
    MIN_STRIDES,
    count_hardware_repeats,
    count_row_blocks,
    describe_mask,
    get_distance,
    get_table_cycles,
    has_overlap,
    make_row_iteration,
    record_rows,
    require_operands,
    set_repeat_cost,
    validate_nonempty,
    view_tensor,
)
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.machine import VECTOR, Footprint, TensorContext
from cubesim.simulator.parameters import get_instruction_id, get_parameters
from cubesim.simulator.repeats import (
    COUNT_MASK,
    MAX_16_BIT_STRIDE,
    MAX_REPEAT_COUNT,
    Iteration,
    Mask,
    StridedOperand,
    Strides,
    get_element_byte,
    make_strided_operand,
    resolve_mask,
)
from cubesim.simulator.timing.banks import compute_strided_cycles
from cubesim.simulator.timing.state import ChipState, QueueEntry
from cubesim.simulator.values.moves import BlockCopy, copy_blocks
from cubesim.simulator.values.storage import Storage

_COPY = get_instruction_id("Copy")
_MAX_STRIDES = Strides(MAX_16_BIT_STRIDE, 4095)


class Copy(NamedTuple):
    """Copy the active elements. A count mask is the element count of each repeat."""

    dst: int
    src: int
    element_mask: Mask
    repeat_count: int
    dst_strides: Strides
    src_strides: Strides

    def get_pipe(self) -> int:
        return VECTOR

    def validate(self, context: ValidationContext) -> None:
        require_operands(context, _COPY, self.dst, self.src)
        iteration, dst, src = _resolve_operands(self, context)
        require_mask(context, self.element_mask, self.repeat_count, src.element_bytes)
        require_range(context, "repeat_count", self.repeat_count, 0, MAX_REPEAT_COUNT)
        require_range(context, "count", iteration.end, 0, get_parameters(context).ub_bytes)
        require_strides(context, "dst", self.dst_strides, MIN_STRIDES, _MAX_STRIDES)
        require_strides(context, "src", self.src_strides, MIN_STRIDES, _MAX_STRIDES)
        if not validate_nonempty(context, iteration.repeat_count):
            return
        require_strided_in_bounds(context, iteration, dst)
        require_strided_in_bounds(context, iteration, src)
        if context.is_invalid:
            return
        if count_row_blocks(iteration, src) > REPEAT_BLOCKS:
            _validate_row_overlap(context, iteration, dst, src)
        else:
            require_legal_overlap(context, iteration, dst, src, False)

    def track(self, hazards: HazardState) -> None:
        iteration, dst, src = _resolve_operands(self, hazards)
        record_rows(hazards, iteration, src, False)
        record_rows(hazards, iteration, dst, True)
        for repeat in range(iteration.repeat_count):
            first, stop = _find_run(iteration, dst, src, repeat, 0)
            while first < stop:
                copy_definedness(
                    hazards,
                    (dst.tensor, get_element_byte(dst, repeat, first)),
                    (src.tensor, get_element_byte(src, repeat, first)),
                    (stop - first) * src.element_bytes,
                )
                first, stop = _find_run(iteration, dst, src, repeat, stop)

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        iteration, dst, src = _resolve_operands(self, chip)
        bank_cycles = compute_strided_cycles(chip, iteration, dst, (src, src), True)
        table_cycles = get_table_cycles(chip, _COPY, self.dst, self.src)
        repeat_count = count_hardware_repeats(iteration, src)
        set_repeat_cost(chip, entry, repeat_count, table_cycles, bank_cycles)

    def execute(self, storage: Storage) -> None:
        iteration, dst, src = _resolve_operands(self, storage)
        target, source = view_tensor(storage, dst.tensor), view_tensor(storage, src.tensor)
        for repeat in range(iteration.repeat_count):
            first, stop = _find_run(iteration, dst, src, repeat, 0)
            while first < stop:
                dst_byte = get_element_byte(dst, repeat, first)
                src_byte = get_element_byte(src, repeat, first)
                size_bytes = (stop - first) * src.element_bytes
                copy_blocks(target, source, BlockCopy(dst_byte, 0, src_byte, 0, 1, size_bytes))
                first, stop = _find_run(iteration, dst, src, repeat, stop)

    def disassemble(self) -> tuple[str, dict[str, object]]:
        """Return the mnemonic and the operands."""
        return "Copy", {
            "dst": self.dst,
            "src": self.src,
            **describe_mask(self.element_mask, self.repeat_count),
            "repeat_count": self.repeat_count,
            "dst_strides": tuple(self.dst_strides),
            "src_strides": tuple(self.src_strides),
        }


@jitable
def _resolve_operands(
    copy: Copy, context: TensorContext
) -> tuple[Iteration, StridedOperand, StridedOperand]:
    """Return the iteration, dst and src."""
    dst = make_strided_operand(context, copy.dst, copy.dst_strides)
    src = make_strided_operand(context, copy.src, copy.src_strides)
    if copy.element_mask.kind == COUNT_MASK:
        return make_row_iteration(copy.repeat_count, copy.element_mask.low), dst, src
    return resolve_mask(copy.element_mask, copy.repeat_count, src.element_bytes), dst, src


@jitable
def _find_run(
    iteration: Iteration, dst: StridedOperand, src: StridedOperand, repeat: int, start: int
) -> tuple[int, int]:
    """Return the next run of active elements that is contiguous in both operands."""
    return find_contiguous_run(iteration, src if dst.block_stride == 1 else dst, repeat, start)


@jitable
def _validate_row_overlap(
    context: ValidationContext, iteration: Iteration, dst: StridedOperand, src: StridedOperand
) -> None:
    """Apply the overlap rules to repeats of more than eight blocks."""
    dst_rows, src_rows = _get_row_spans(iteration, dst), _get_row_spans(iteration, src)
    is_in_place = get_distance(context, dst_rows, src_rows) == 0 and dst[3:] == src[3:]
    require(
        context,
        not has_overlap(context, dst_rows, src_rows, int(is_in_place)),
        "dst must not overlap the source of a later repeat, nor partly overlap that of its own",
    )


@jitable
def _get_row_spans(iteration: Iteration, operand: StridedOperand) -> Footprint:
    """Return, for each repeat, the range from its first block to its last."""
    row_blocks = (count_row_blocks(iteration, operand) - 1) * operand.block_stride + 1
    return Footprint(
        operand.tensor,
        operand.start_byte,
        row_blocks * BLOCK_BYTES,
        iteration.repeat_count,
        operand.repeat_stride * BLOCK_BYTES,
    )
