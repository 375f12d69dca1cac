"""The count form of the elementwise vector instruction. `vector_ops` lists its operations."""

import math
from typing import NamedTuple

from cubesim.platforms.dtypes import BLOCK_BYTES
from cubesim.platforms.isa_limits import REPEAT_BYTES
from cubesim.platforms.platform import MAX_BUFFER_BYTES
from cubesim.simulator.checks import races
from cubesim.simulator.checks.definedness import (
    is_span_defined,
    mark_defined,
)
from cubesim.simulator.checks.operands import (
    ValidationContext,
    require,
    require_address,
    require_in_bounds,
    require_range,
)
from cubesim.simulator.checks.propagation import mark_at
from cubesim.simulator.checks.state import HazardState
from cubesim.simulator.checks.strided_overlap import are_disjoint
from cubesim.simulator.instructions.vector_compute import (
    Operation,
    RowShape,
    compute_rows,
    compute_throughput_cycles,
)
from cubesim.simulator.instructions.vector_definedness import propagate_rows
from cubesim.simulator.instructions.vector_ops import (
    SELECT,
    get_traits,
)
from cubesim.simulator.instructions.vector_rules import (
    FIXED_MASK,
    disassemble_operation,
    make_mask_footprint,
    require_disjoint_mask,
    require_zero_count_support,
    track_select_scratch,
    validate_operands,
)
from cubesim.simulator.jit.decorators import jit_noinline, jitable
from cubesim.simulator.jit.records import view_span
from cubesim.simulator.machine import (
    UB,
    VECTOR,
    Footprint,
    TensorContext,
    get_element_shift,
    get_end_byte,
    get_tensor,
    make_strided_footprint,
    round_up,
)
from cubesim.simulator.parameters import (
    PlatformParameters,
    get_instruction_id,
    get_parameters,
    is_supported,
)
from cubesim.simulator.timing.banks import compute_repeat_cycles
from cubesim.simulator.timing.row_lowering import lower_rows
from cubesim.simulator.timing.state import COMPUTE, ChipState, QueueEntry
from cubesim.simulator.values.storage import Storage, view_bytes
from cubesim.simulator.values.vector import MASK_BITS

_SELECT_ID = get_instruction_id("Select")


class Vector(NamedTuple):
    """An `Operation` on `rows` rows of `count` elements in UB. A pitch of 0 repeats one row.

    A comparison writes a mask tensor, with a bit for each element, lowest bit first. Select returns
    a where the mask bit is 1. The checks and the cost are those of the hardware instructions that
    the call lowers to.
    """

    op: int
    dst: int
    a: int
    b: int
    mask: int
    count: int  # type: ignore[assignment]
    rows: int
    dst_pitch: int
    a_pitch: int
    b_pitch: int
    uses_scalar: bool
    scalar_bits: int
    mode: int

    def get_pipe(self) -> int:
        return VECTOR

    def validate(self, context: ValidationContext) -> None:
        traits, parameters = get_traits(self.op), get_parameters(context)
        validate_operands(context, _get_operation(self, context, parameters))
        max_rows = 1 if traits.reads_mask or traits.writes_mask else MAX_BUFFER_BYTES
        require_range(context, "count", self.count, 0, MAX_BUFFER_BYTES)
        require_range(context, "rows", self.rows, 0, max_rows)
        if _is_empty(self):
            require_zero_count_support(context)
            return
        min_dst_pitch = self.count if self.rows > 1 else 0  # rows of dst must not overlap
        require_range(context, "dst_pitch", self.dst_pitch, min_dst_pitch, MAX_BUFFER_BYTES)
        require_range(context, "a_pitch", self.a_pitch, 0, MAX_BUFFER_BYTES)
        require_range(context, "b_pitch", self.b_pitch, 0, MAX_BUFFER_BYTES)
        dst, a, b, mask = _get_footprints(self, context)
        for operand in (dst, a, b, mask):
            require_aligned(context, operand)
        for source in (a, b):
            if traits.writes_mask or not _is_read_before_overwrite(context, dst, source):
                require_no_partial_overlap(context, dst, source)
            if traits.writes_mask and parameters.compare_ignores_mask:
                _require_whole_repeats(context, source)
        if traits.reads_mask:
            require_disjoint_mask(context, mask, dst)

    def track(self, hazards: HazardState) -> None:
        if _is_empty(self):
            return
        traits, (dst, a, b, mask) = get_traits(self.op), _get_footprints(self, hazards)
        all_defined = True
        if traits.arity > 0:
            for source in (a, b, dst if traits.reads_dst else mask):
                races.record_read(hazards, source)
                all_defined &= is_span_defined(hazards, source)
        races.record_write(hazards, dst, False)
        if all_defined:
            mark_defined(hazards, dst)
        else:
            period = _count_mask_bits(self, hazards)
            propagate_rows(hazards, self.op, (dst, a, b, mask), self.count, period)
        if traits.writes_mask and not get_parameters(hazards).is_dsp:
            # The lowered instruction also overwrites the remaining mask bytes of its last repeat.
            padding_bytes = -dst.block_bytes % (_count_repeat_elements(self, hazards) // MASK_BITS)
            if padding_bytes:
                mark_at(hazards, (dst.tensor, get_end_byte(dst)), padding_bytes, False)
        if traits.reads_mask and self.mode != FIXED_MASK:
            track_select_scratch(hazards)

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        if _is_empty(self):
            set_vector_cost(chip, entry, 0.0)
            return
        traits, (dst, a, b, _) = get_traits(self.op), _get_footprints(self, chip)
        if traits.writes_mask:  # the small mask write overlaps the reads, with no bank conflict
            dst = a
        instruction_count, repeats = lower_rows(chip, dst, a, b)
        cycles = repeats * compute_repeat_cycles(chip, repeats, dst, (a, b), traits.arity > 0)
        operation = _get_operation(self, chip, chip.parameters)
        min_cycles = compute_throughput_cycles(chip, operation, repeats, self.rows * self.count)
        extra_cycles = (instruction_count - 1) * chip.parameters.vector_overhead_cycles
        set_vector_cost(chip, entry, max(cycles, min_cycles) + extra_cycles)

    def execute(self, storage: Storage) -> None:
        if _is_empty(self):
            return
        operation = _get_operation(self, storage, get_parameters(storage))
        dst, a, b, mask = _get_footprints(self, storage)
        step = _count_mask_bits(self, storage)
        for column in range(0, self.count, step):
            count, start = min(step, self.count - column), column * (a.block_bytes // self.count)
            shape = RowShape(count, self.rows, self.dst_pitch, self.a_pitch, self.b_pitch)
            sources = (
                view_bytes(storage, a)[start:],
                view_bytes(storage, b)[start:],
                view_bytes(storage, mask),
            )
            compute_rows(storage, operation, shape, view_bytes(storage, dst)[start:], sources)

    def disassemble(self) -> tuple[str, dict[str, object]]:
        """Return the mnemonic and the operands that the operation uses."""
        name, operands = disassemble_operation(Operation(*self[:5], *self[10:]))
        operands["count"] = self.count
        if self.rows != 1:
            pitches = self.dst_pitch, self.a_pitch, self.b_pitch
            operands |= {"rows": self.rows, "pitches": pitches[: 2 if self.uses_scalar else 3]}
        return name, operands


@jitable
def _is_empty(vector: Vector) -> bool:
    return vector.count == 0 or vector.rows == 0


@jitable
def _get_operation(
    vector: Vector, context: TensorContext, parameters: PlatformParameters
) -> Operation:
    """Return the operation. A Select of one repeat needs only the mode that every chip has."""
    op, dst, a, b, mask = vector[:5]
    mode = vector.mode
    if op == SELECT and mode == 0 and not vector.uses_scalar:
        dtype = get_tensor(context, a).dtype
        has_one_repeat = vector.count <= _count_repeat_elements(vector, context)
        if has_one_repeat and not is_supported(parameters, _SELECT_ID, dtype, dtype):
            mode = FIXED_MASK
    return Operation(op, dst, a, b, mask, vector.uses_scalar, vector.scalar_bits, mode)


@jitable
def _count_repeat_elements(vector: Vector, context: TensorContext) -> int:
    return REPEAT_BYTES >> get_element_shift(get_tensor(context, vector.a).element_bytes)


@jitable
def _count_mask_bits(vector: Vector, context: TensorContext) -> int:
    """Return the number of consecutive elements that have distinct bits of the mask tensor."""
    if vector.op == SELECT and vector.mode == FIXED_MASK:
        return min(vector.count, _count_repeat_elements(vector, context))
    return vector.count


@jitable
def _get_footprints(
    vector: Vector, context: TensorContext
) -> tuple[Footprint, Footprint, Footprint, Footprint]:
    """Return the footprints of dst, a, b and the source mask. An unused one repeats a's."""
    traits, count, rows = get_traits(vector.op), vector.count, vector.rows
    dst = make_strided_footprint(context, vector.dst, count, rows, vector.dst_pitch)
    a = b = mask = make_strided_footprint(context, vector.a, count, rows, vector.a_pitch)
    if not vector.uses_scalar:
        b = make_strided_footprint(context, vector.b, count, rows, vector.b_pitch)
    if traits.writes_mask:
        dst = make_mask_footprint(context, vector.dst, count)
    if traits.reads_mask:
        mask = make_mask_footprint(context, vector.mask, _count_mask_bits(vector, context))
    return dst, a, b, mask


@jitable
def _is_read_before_overwrite(
    context: ValidationContext, dst: Footprint, source: Footprint
) -> bool:
    """Return whether dst is no wider than `source`, and is in place or a whole repeat behind it.

    A wider dst may end where `source` does, or earlier. The vendor's operators convert in that way.
    """
    distance = _get_distance_bytes(context, dst, source)
    if dst.blocks == 1 and dst.block_bytes > source.block_bytes:
        return distance >= dst.block_bytes - source.block_bytes
    if dst.blocks > 1:
        is_behind = distance == 0 and dst.pitch_bytes == source.pitch_bytes
    else:
        is_behind = distance == 0 or distance >= REPEAT_BYTES
    return is_behind and dst.block_bytes <= source.block_bytes


@jitable
def _get_distance_bytes(context: ValidationContext, first: Footprint, second: Footprint) -> int:
    tensors = view_span(context.tensors)
    distance: int = tensors[second.tensor].start_byte - tensors[first.tensor].start_byte
    return distance + second.start_byte - first.start_byte


@jitable
def _require_whole_repeats(context: ValidationContext, source: Footprint) -> None:
    size_bytes = round_up(source.block_bytes, REPEAT_BYTES)
    require(
        context,
        source.start_byte + size_bytes <= view_span(context.tensors)[source.tensor].size_bytes,
        "Compare reads whole 256-byte repeats, so each source needs {} bytes from its address; "
        "round the tensor up to a multiple of 64 float32 or 128 float16 elements",
        size_bytes,
    )


@jit_noinline
def require_in_ub(context: ValidationContext, name: str, address: int) -> None:
    require_address(context, name, address, 1 << UB)


@jit_noinline
def require_aligned(context: ValidationContext, operand: Footprint) -> None:
    """Require that every row of `operand` is aligned for the vector unit, and in bounds."""
    pitch = operand.pitch_bytes if operand.blocks > 1 else 0
    require(
        context,
        pitch & (context.vector_alignment_bytes - 1) == 0,
        "a row pitch must be a multiple of 32 bytes, got {} bytes; pad the rows to a multiple of "
        "8 float32 or 16 float16 elements",
        pitch,
    )
    start = operand.start_byte
    if start & (context.vector_alignment_bytes - 1) == 0:  # the alignment may be below a block
        start -= start % BLOCK_BYTES
    span_bytes = get_end_byte(operand) - start
    require_in_bounds(context, Footprint(operand.tensor, start, span_bytes, 1, span_bytes))


@jit_noinline
def require_no_partial_overlap(
    context: ValidationContext, dst: Footprint, source: Footprint
) -> None:
    distance, is_disjoint = (
        _get_distance_bytes(context, dst, source),
        are_disjoint(context, dst, source),
    )
    has_same_pitch = dst.blocks == 1 or dst.pitch_bytes == source.pitch_bytes
    is_in_place = distance == 0 and has_same_pitch and dst.block_bytes == source.block_bytes
    if has_same_pitch and dst.blocks > 1:  # the rows may interleave
        is_disjoint |= (
            dst.block_bytes <= distance % dst.pitch_bytes <= dst.pitch_bytes - source.block_bytes
        )
    require(
        context, is_disjoint or is_in_place, "dst must equal a source exactly or not overlap it"
    )


@jitable
def set_vector_cost(chip: ChipState, entry: QueueEntry, cycles: float) -> None:
    entry.action = COMPUTE
    entry.cycles = entry.first_result_cycles = (
        math.ceil(cycles) + chip.parameters.vector_overhead_cycles
    )
