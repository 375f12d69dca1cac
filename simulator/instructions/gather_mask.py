"""GatherMask, which packs the elements whose pattern bit is 1."""

from enum import IntEnum
from typing import NamedTuple

from cubesim.platforms.dtypes import BLOCK_BYTES
from cubesim.platforms.isa_limits import REPEAT_BYTES
from cubesim.simulator.checks.definedness import require_defined
from cubesim.simulator.checks.operands import (
    ValidationContext,
    require,
    require_dtype,
    require_range,
)
from cubesim.simulator.checks.propagation import is_any_defined, mark_at
from cubesim.simulator.checks.state import HazardState
from cubesim.simulator.checks.strided_operands import (
    is_element_defined,
    is_strided_defined,
    require_strided_in_bounds,
    require_strides,
)
from cubesim.simulator.instructions.repeated_access import (
    MAX_STRIDES,
    MIN_STRIDES,
    UNKNOWN_COUNT,
    ProgramContext,
    count_hardware_repeats,
    count_row_blocks,
    get_distance,
    get_table_cycles,
    make_row_iteration,
    make_span,
    record_data_fault,
    record_footprint,
    record_rows,
    require_disjoint,
    require_operands,
    require_span_in_bounds,
    set_repeat_cost,
    validate_nonempty,
    view_tensor,
)
from cubesim.simulator.instructions.vector import require_in_ub
from cubesim.simulator.jit.decorators import jit_noinline, jitable
from cubesim.simulator.jit.intrinsics import jit_as_integer
from cubesim.simulator.machine import (
    FLOAT_DTYPE_MASK,
    TENSOR_ADDRESS_STRIDE,
    VECTOR,
    Footprint,
    TensorContext,
    ceil_div,
    get_tensor,
    make_contiguous_footprint,
)
from cubesim.simulator.parameters import get_instruction_id, get_parameters
from cubesim.simulator.repeats import (
    COUNT_MASK,
    MAX_8_BIT_STRIDE,
    MAX_16_BIT_STRIDE,
    Iteration,
    Mask,
    StridedOperand,
    Strides,
    get_element_byte,
    get_repeat_end,
    get_span_footprint,
    make_strided_operand,
    resolve_mask,
)
from cubesim.simulator.timing.banks import compute_strided_cycles
from cubesim.simulator.timing.state import ChipState, QueueEntry
from cubesim.simulator.values.element_bits import load_bits, store_bits
from cubesim.simulator.values.storage import Storage


@jit_as_integer
class GatherPattern(IntEnum):
    """The elements of each repeat that `gather_mask` keeps. The values are Ascend C's.

    Attributes:
        EVEN: Indices 0, 2, 4 and so on.
        ODD: Indices 1, 3, 5 and so on.
        FIRST_OF_FOUR: Indices 0, 4, 8 and so on.
        SECOND_OF_FOUR: Indices 1, 5, 9 and so on.
        THIRD_OF_FOUR: Indices 2, 6, 10 and so on.
        FOURTH_OF_FOUR: Indices 3, 7, 11 and so on.
        ALL: Every element.
    """

    EVEN = 1
    ODD = 2
    FIRST_OF_FOUR = 3
    SECOND_OF_FOUR = 4
    THIRD_OF_FOUR = 5
    FOURTH_OF_FOUR = 6
    ALL = 7


_ALL = GatherPattern.ALL.value
# The first index and the step of each GatherPattern.
_FIRST_INDICES, _STEPS = (0, 0, 1, 0, 1, 2, 3, 0), (1, 2, 2, 4, 4, 4, 4, 1)
_GATHER_MASK, _GATHER_MASK_ALL = map(get_instruction_id, ("GatherMask", "GatherMask:ALL"))
_PATTERN_BITS = 8  # in a byte
_MAX_ELEMENTS = 1 << 24  # bounds the host time of one instruction whose strides are 0


class GatherMask(NamedTuple):
    """Write the elements of src that the pattern selects to consecutive elements of dst."""

    dst: int
    src: int
    mask: int  # a GatherPattern, or the address of one bit for each element
    count: int  # type: ignore[assignment]  # of the counter mode; 0 for whole repeats
    repeat_count: int
    src_strides: Strides
    pattern_stride: int  # blocks between the patterns of consecutive repeats
    kept_count: int  # what the kernel declares for a pattern in a tensor, or UNKNOWN_COUNT

    def get_pipe(self) -> int:
        return VECTOR

    def validate(self, context: ValidationContext) -> None:
        instruction_id = _GATHER_MASK_ALL if self.mask == _ALL else _GATHER_MASK
        require_operands(context, instruction_id, self.dst, self.src)
        if _has_pattern_tensor(self):
            require_in_ub(context, "pattern", self.mask)
            require_dtype(context, "pattern", self.mask, ~FLOAT_DTYPE_MASK)
            require_range(context, "pattern_stride", self.pattern_stride, 0, MAX_8_BIT_STRIDE)
        else:
            require_range(context, "a built-in pattern", self.mask, 1, _ALL)
        require_range(context, "count", self.count, 0, _MAX_ELEMENTS)
        require_range(context, "repeat_count", self.repeat_count, 0, MAX_16_BIT_STRIDE)
        require_strides(context, "src", self.src_strides, MIN_STRIDES, MAX_STRIDES)
        iteration, src = _resolve_operands(self, context)
        element_count = _count_selected(iteration, _ALL)
        require_range(context, "count * repeat_count", element_count, 0, _MAX_ELEMENTS)
        require_range(context, "kept_count", self.kept_count, UNKNOWN_COUNT, element_count)
        if not validate_nonempty(context, iteration.repeat_count):
            return
        require_strided_in_bounds(context, iteration, src)
        dst, src_span = _get_dst_range(self, context), get_span_footprint(iteration, src)
        require_span_in_bounds(context, dst, BLOCK_BYTES)
        if _has_pattern_tensor(self):
            pattern = _get_pattern_span(self, context)
            require_span_in_bounds(context, pattern, BLOCK_BYTES)
            if self.kept_count > 0:
                require_disjoint(context, dst, pattern)
        elif self.kept_count != UNKNOWN_COUNT:
            message = "kept_count must be what the pattern keeps, {}"
            kept_count = _count_selected(iteration, self.mask)
            require(context, self.kept_count == kept_count, message, kept_count)
        # In place, packing is safe if no element moves to a higher address.
        is_ascending = src.block_stride > 0 and (
            iteration.repeat_count == 1 or src.repeat_stride >= count_row_blocks(iteration, src)
        )
        if not (is_ascending and get_distance(context, dst, src_span) >= 0):
            require_disjoint(context, dst, src_span)

    def track(self, hazards: HazardState) -> None:
        iteration, src = _resolve_operands(self, hazards)
        if iteration.repeat_count == 0:
            return
        dst = _get_dst_range(self, hazards)
        record_rows(hazards, iteration, src, False)
        if _has_pattern_tensor(self):
            record_footprint(hazards, _get_pattern_span(self, hazards), False)
            for repeat in range(iteration.repeat_count):
                require_defined(hazards, _get_repeat_pattern(self, hazards, iteration, repeat))
        if dst.block_bytes == 0:
            return
        record_footprint(hazards, dst, True)
        location, span = (dst.tensor, dst.start_byte), get_span_footprint(iteration, src)
        if _has_pattern_tensor(self):
            is_defined = is_any_defined(hazards, (span.tensor, span.start_byte), span.block_bytes)
            if self.kept_count != UNKNOWN_COUNT or not is_defined:
                mark_at(hazards, location, dst.block_bytes, is_defined)
        elif is_strided_defined(hazards, iteration, src):
            mark_at(hazards, location, dst.block_bytes, True)
        else:
            _propagate_definedness(self, hazards, dst)

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        src = make_strided_operand(chip, self.src, self.src_strides)
        counts_per_repeat = chip.parameters.gather_mask_counts_per_repeat
        iteration = _make_iteration(self, src.element_bytes, counts_per_repeat)
        bank_cycles = compute_strided_cycles(chip, iteration, src, (src, src), False)
        table_cycles = get_table_cycles(chip, _GATHER_MASK, self.dst, self.src)
        repeat_count = count_hardware_repeats(iteration, src)
        set_repeat_cost(chip, entry, repeat_count, table_cycles, bank_cycles)

    def execute(self, storage: Storage) -> None:
        (iteration, src), dst = _resolve_operands(self, storage), _get_dst_range(self, storage)
        target, source = view_tensor(storage, dst.tensor), view_tensor(storage, src.tensor)
        size, kept_count = src.element_bytes, 0
        built_in = _ALL if _has_pattern_tensor(self) else self.mask
        for repeat in range(iteration.repeat_count):
            pattern = _get_repeat_pattern(self, storage, iteration, repeat)
            end = get_repeat_end(iteration, repeat)
            for index in range(_FIRST_INDICES[built_in], end, _STEPS[built_in]):
                if _has_pattern_tensor(self) and not _is_selected(storage, pattern, index):
                    continue
                if kept_count * size < dst.block_bytes:
                    bits = load_bits(source, get_element_byte(src, repeat, index), size)
                    store_bits(target, dst.start_byte + kept_count * size, size, bits)
                kept_count += 1
        if kept_count * size > dst.block_bytes or kept_count < self.kept_count:
            record_data_fault(storage, kept_count)

    def describe_data_fault(self, kept_count: int) -> str:
        if self.kept_count == UNKNOWN_COUNT:
            return f"the pattern keeps {kept_count:,} elements, which overflow dst"
        return f"the pattern keeps {kept_count:,} elements, but kept_count is {self.kept_count:,}"

    def disassemble(self) -> tuple[str, dict[str, object]]:
        """Return the mnemonic and the operands."""
        operands: dict[str, object] = self._asdict() | {"src_strides": tuple(self.src_strides)}
        if self.mask in GatherPattern:
            operands |= {"mask": GatherPattern(self.mask).name, "pattern_stride": False}
        return "GatherMask", operands | {
            "kept_count": self.kept_count != UNKNOWN_COUNT and self.kept_count
        }


@jitable
def count_kept_elements(gather: GatherMask, context: ProgramContext) -> int:
    """Return what a built-in pattern keeps, or else the declared count."""
    if not 1 <= gather.mask <= _ALL:
        return gather.kept_count
    return _count_selected(_resolve_operands(gather, context)[0], gather.mask)


@jitable
def _has_pattern_tensor(gather: GatherMask) -> bool:
    return gather.mask >= TENSOR_ADDRESS_STRIDE


@jitable
def _make_iteration(gather: GatherMask, element_bytes: int, counts_per_repeat: bool) -> Iteration:
    if gather.count and not counts_per_repeat:
        return resolve_mask(Mask(COUNT_MASK, gather.count, 0), 1, element_bytes)
    return make_row_iteration(gather.repeat_count, gather.count or REPEAT_BYTES // element_bytes)


@jit_noinline
def _resolve_operands(
    gather: GatherMask, context: ProgramContext
) -> tuple[Iteration, StridedOperand]:
    src = make_strided_operand(context, gather.src, gather.src_strides)
    counts_per_repeat = get_parameters(context).gather_mask_counts_per_repeat
    return _make_iteration(gather, src.element_bytes, counts_per_repeat), src


@jitable
def _count_selected(iteration: Iteration, pattern: int) -> int:
    if iteration.repeat_count <= 0:
        return 0
    first, step = _FIRST_INDICES[pattern], _STEPS[pattern]
    full_repeats_count = (iteration.repeat_count - 1) * ceil_div(iteration.end - first, step)
    return full_repeats_count + ceil_div(iteration.last_end - first, step)


@jit_noinline
def _get_dst_range(gather: GatherMask, context: ProgramContext) -> Footprint:
    """Return the kept elements or, if their count is unknown, all that can be written."""
    count = count_kept_elements(gather, context)
    if count != UNKNOWN_COUNT:
        return make_contiguous_footprint(context, gather.dst, count)
    count = _count_selected(_resolve_operands(gather, context)[0], _ALL)
    dst = make_contiguous_footprint(context, gather.dst, count)
    capacity_bytes = get_tensor(context, gather.dst).size_bytes - dst.start_byte
    element_bytes = get_tensor(context, gather.dst).element_bytes
    size_bytes = min(dst.block_bytes, max(capacity_bytes // element_bytes, 1) * element_bytes)
    return make_span(dst.tensor, dst.start_byte, size_bytes)


@jitable
def _get_repeat_pattern(
    gather: GatherMask, context: TensorContext, iteration: Iteration, repeat: int
) -> Footprint:
    first = make_contiguous_footprint(context, gather.mask, 0)
    start_byte = first.start_byte + repeat * gather.pattern_stride * BLOCK_BYTES
    size_bytes = ceil_div(get_repeat_end(iteration, repeat), _PATTERN_BITS)
    return make_span(first.tensor, start_byte, size_bytes)


@jitable
def _get_pattern_span(gather: GatherMask, context: ProgramContext) -> Footprint:
    iteration = _resolve_operands(gather, context)[0]
    first = _get_repeat_pattern(gather, context, iteration, 0)
    last = _get_repeat_pattern(gather, context, iteration, iteration.repeat_count - 1)
    size_bytes = max(first.block_bytes, last.start_byte + last.block_bytes - first.start_byte)
    return make_span(first.tensor, first.start_byte, size_bytes)


@jitable
def _is_selected(storage: Storage, pattern: Footprint, index: int) -> bool:
    byte = view_tensor(storage, pattern.tensor)[pattern.start_byte + index // _PATTERN_BITS]
    return int(byte) >> index % _PATTERN_BITS & 1 == 1


@jit_noinline
def _propagate_definedness(gather: GatherMask, hazards: HazardState, dst: Footprint) -> None:
    """Give each element that a built-in pattern keeps the state of its source."""
    (iteration, src), dst_byte = _resolve_operands(gather, hazards), dst.start_byte
    for repeat in range(iteration.repeat_count):
        end = get_repeat_end(iteration, repeat)
        for index in range(_FIRST_INDICES[gather.mask], end, _STEPS[gather.mask]):
            is_defined = is_element_defined(hazards, src, repeat, index)
            mark_at(hazards, (dst.tensor, dst_byte), src.element_bytes, is_defined)
            dst_byte += src.element_bytes
