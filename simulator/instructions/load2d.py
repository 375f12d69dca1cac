"""Load2d: copy complete fractals from L1 to L0A or L0B."""

import math
from typing import NamedTuple

from cubesim.platforms.dtypes import BLOCK_BYTES, FRACTAL_BYTES, FRACTAL_LINES
from cubesim.platforms.isa_limits import (
    MAX_LOAD2D_FRACTALS,
    MAX_LOAD2D_STRIDE,
)
from cubesim.simulator.checks import races
from cubesim.simulator.checks.capabilities import require_capability
from cubesim.simulator.checks.definedness import (
    ALL_DEFINED,
    get_bit_index,
    get_first_word_index,
    get_fractal_line_bits,
    is_span_defined,
    make_fractal_word,
    make_low_mask,
    mark_defined,
)
from cubesim.simulator.checks.l0_dtypes import record_l0_dtype
from cubesim.simulator.checks.operands import (
    ValidationContext,
    require,
    require_address,
    require_destination,
    require_dtype,
    require_in_bounds,
    require_range,
    require_same_dtype,
)
from cubesim.simulator.checks.state import HazardState
from cubesim.simulator.instructions.fractal_grid import make_fractal_footprint
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.jit.records import Array, view_span
from cubesim.simulator.jit.simd import HALF_LANES
from cubesim.simulator.machine import (
    FLOAT_DTYPE_MASK,
    INT8,
    L0A,
    L0B,
    L1,
    MTE1,
    get_c0,
    get_memory,
    get_tensor,
)
from cubesim.simulator.parameters import get_parameters
from cubesim.simulator.timing.state import COMPUTE, ChipState, QueueEntry
from cubesim.simulator.values.moves import BlockWidening, widen_blocks
from cubesim.simulator.values.storage import Storage, view_bytes, view_lanes
from cubesim.simulator.values.transposes import HalfLineTranspose, transpose_half_lines


class Load2d(NamedTuple):
    """Load fractals of 16 lines of 32 bytes. The strides count fractals.

    A line is a row of A or a column of B, and runs along k. `transpose` swaps lines and elements
    within each fractal.
    """

    dst: int
    src: int
    fractals: int
    src_stride: int
    dst_stride: int
    transpose: bool

    def get_pipe(self) -> int:
        return MTE1

    def validate(self, context: ValidationContext) -> None:
        require_load_path(context, self.dst, self.src)
        require_range(context, "fractals", self.fractals, 1, MAX_LOAD2D_FRACTALS)
        require_range(context, "src_stride", self.src_stride, 0, MAX_LOAD2D_STRIDE)
        require_range(context, "dst_stride", self.dst_stride, 0, MAX_LOAD2D_STRIDE)
        element_bytes = get_tensor(context, self.src).element_bytes
        message = "transpose requires 2-byte elements, got {}-byte ones; use load_2d_with_transpose"
        require(context, not self.transpose or element_bytes == 2, message, element_bytes)
        is_strided = self.fractals > 1 and self.dst_stride != 1
        if self.transpose and is_strided and get_memory(self.dst) == L0A:
            message = "ignores dst_stride when it transposes into L0A; use load_2d_v2"
            require_capability(context, not get_parameters(context).is_l0a_nz, message)
        require_in_bounds(
            context, make_fractal_footprint(context, self.src, self.fractals, self.src_stride, 1)
        )
        require_destination(
            context, make_fractal_footprint(context, self.dst, self.fractals, self.dst_stride, 1)
        )

    def track(self, hazards: HazardState) -> None:
        source = make_fractal_footprint(hazards, self.src, self.fractals, self.src_stride, 1)
        target = make_fractal_footprint(hazards, self.dst, self.fractals, self.dst_stride, 1)
        races.record_read(hazards, source)
        races.record_write(hazards, target, False)
        record_l0_dtype(hazards, self.dst, target)
        if is_span_defined(hazards, source):
            mark_defined(hazards, target)
            return
        words, first_word = view_span(hazards.defined), get_first_word_index(hazards, target)
        first_line = get_bit_index(hazards, source.tensor, source.start_byte)
        for fractal in range(self.fractals):
            defined_lines = get_fractal_line_bits(
                hazards, first_line + fractal * self.src_stride * FRACTAL_LINES
            )
            word = ALL_DEFINED
            if defined_lines != make_low_mask(FRACTAL_LINES):
                word = (
                    make_fractal_word(ALL_DEFINED, defined_lines)
                    if self.transpose
                    else make_fractal_word(defined_lines, ALL_DEFINED)
                )
            words[first_word + fractal * self.dst_stride] = word

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        memory = get_memory(self.dst)
        set_load_cost(
            chip, entry, memory, self.fractals, self.fractals * get_port_cycles(chip, memory)
        )

    def execute(self, storage: Storage) -> None:
        target, c0 = view_lanes(storage, self.dst), get_c0(get_tensor(storage, self.src))
        scratch = view_span(storage.thread_scratch.scratch)
        # The host stores L0B fractals transposed, which inverts `transpose` for L0B.
        must_transpose = (get_memory(self.dst) == L0B) != (self.transpose != 0)
        for fractal in range(self.fractals):
            dst_lane = fractal * self.dst_stride * FRACTAL_LINES * c0
            src = self.src + fractal * self.src_stride * FRACTAL_LINES * c0
            widen_fractal(storage, scratch if must_transpose else target[dst_lane:], src)
            for element in range(0, c0 if must_transpose else 0, HALF_LANES):
                transpose = HalfLineTranspose(
                    dst_offset=dst_lane + element * FRACTAL_LINES,
                    dst_pitch=FRACTAL_LINES,
                    half_pitch=HALF_LANES,
                    src_offset=element,
                    src_pitch=c0,
                )
                transpose_half_lines(target, scratch, transpose)


@jitable
def widen_fractal(storage: Storage, lanes: Array, src: int) -> None:
    """Widen the L1 or GM fractal at the address `src` into `lanes`, line by line."""
    widening = BlockWidening(
        dst_lane=0,
        src_byte=0,
        block_count=FRACTAL_LINES,
        src_pitch_bytes=BLOCK_BYTES,
        dtype=get_tensor(storage, src).dtype,
        dropped_bits=storage.dropped_bits,
        ties_away=storage.hf32_ties_away,
    )
    widen_blocks(
        lanes, view_bytes(storage, make_fractal_footprint(storage, src, 1, 1, 1)), widening
    )


@jitable
def require_load_path(context: ValidationContext, dst: int, src: int) -> None:
    require_address(context, "dst", dst, 1 << L0A | 1 << L0B)
    require_address(context, "src", src, 1 << L1)
    require_same_dtype(context, "dst", dst, src)
    require_dtype(context, "src", src, FLOAT_DTYPE_MASK | 1 << INT8)


@jitable
def get_port_cycles(chip: ChipState, memory: int) -> float:
    """Return the cycles to transfer one fractal from L1 to `memory`, which is L0A or L0B."""
    parameters = chip.parameters
    rate = (
        parameters.l1_to_l0a_bytes_per_cycle
        if memory == L0A
        else parameters.l1_to_l0b_bytes_per_cycle
    )
    return FRACTAL_BYTES / rate


@jitable
def set_load_cost(
    chip: ChipState, entry: QueueEntry, memory: int, fractals: int, cycles: float
) -> None:
    chip.traffic_bytes[L1, memory] += fractals * FRACTAL_BYTES
    entry.action, entry.first_result_cycles = COMPUTE, 1
    entry.cycles = math.ceil(cycles) + chip.parameters.load_overhead_cycles
