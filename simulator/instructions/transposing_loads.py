"""Loads from L1 to L0 that transpose squares of one or two fractals, for every element size."""

from typing import NamedTuple

from cubesim.platforms.dtypes import FRACTAL_BYTES, FRACTAL_LINES
from cubesim.platforms.isa_limits import MAX_LOAD2D_FRACTALS, MAX_LOAD2D_STRIDE
from cubesim.simulator.checks import races
from cubesim.simulator.checks.capabilities import require_capability, require_supported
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
    require_destination,
    require_in_bounds,
    require_range,
)
from cubesim.simulator.checks.state import HazardState
from cubesim.simulator.instructions.fractal_grid import make_fractal_footprint
from cubesim.simulator.instructions.load2d import (
    Load2d,
    get_port_cycles,
    require_load_path,
    set_load_cost,
    widen_fractal,
)
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.jit.records import view_span
from cubesim.simulator.jit.simd import HALF_LANES
from cubesim.simulator.machine import (
    L0A,
    L0B,
    MTE1,
    Footprint,
    TensorContext,
    get_c0,
    get_memory,
    get_tensor,
)
from cubesim.simulator.parameters import get_instruction_id, get_parameters, is_supported
from cubesim.simulator.timing.state import ChipState, QueueEntry
from cubesim.simulator.values.moves import HalfLineCopy, copy_half_lines
from cubesim.simulator.values.storage import Storage, view_lanes
from cubesim.simulator.values.transposes import HalfLineTranspose, transpose_half_lines

_INTO_L0A, _INTO_L0B, _LOAD_2D_V2 = map(
    get_instruction_id, ("LoadWithTranspose:L0A", "LoadWithTranspose", "Load2dV2")
)
_TRANSPOSING_L0B_BYTES_PER_CYCLE = 128  # in the manual's tables for both families that have one


class LoadWithTranspose(NamedTuple):
    """Transpose squares: source rows become k, and source columns become lines.

    A square is one fractal of a 16-bit dtype, or two of another. Those of int8 divide its rows and
    then its lines; those of float32 divide its columns and then its k. Strides count fractals, and
    the fractal strides separate the two fractals of a square.
    """

    dst: int
    src: int
    squares: int
    src_stride: int
    dst_stride: int
    dst_fractal_stride: int
    src_fractal_stride: int

    def get_pipe(self) -> int:
        return MTE1

    def validate(self, context: ValidationContext) -> None:
        require_load_path(context, self.dst, self.src)
        dtype, fractals = (
            get_tensor(context, self.src).dtype,
            _count_square_fractals(context, self.src),
        )
        require_supported(
            context, _INTO_L0A if get_memory(self.dst) == L0A else _INTO_L0B, dtype, dtype
        )
        require_range(context, "squares", self.squares, 1, MAX_LOAD2D_FRACTALS)
        require_range(context, "src_stride", self.src_stride, 0, fractals * MAX_LOAD2D_STRIDE)
        require_range(context, "dst_stride", self.dst_stride, 1, MAX_LOAD2D_STRIDE + 1)
        require_range(
            context, "dst_fractal_stride", self.dst_fractal_stride, 1, MAX_LOAD2D_STRIDE + 1
        )
        require_range(
            context, "src_fractal_stride", self.src_fractal_stride, 1, MAX_LOAD2D_STRIDE + 1
        )
        if fractals > 1:
            _validate_fractal_pairs(self, context)
        for half in range(fractals):
            source, target = _get_footprints(self, context, half)
            require_in_bounds(context, source)
            require_destination(context, target)

    def track(self, hazards: HazardState) -> None:
        _track_squares(self, hazards)

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        fractals = self.squares * _count_square_fractals(chip, self.src)
        set_transposing_cost(chip, entry, get_memory(self.dst), fractals)

    def execute(self, storage: Storage) -> None:
        _transpose_squares(self, storage)


class Load2dV2(NamedTuple):
    """Load `m_step` by `k_step` fractals of an Nz matrix, as Nz or Zn.

    The strides count fractals from one strip to the next. With `transpose`, the destination is the
    transposed matrix, whose strips run along the source's columns.
    """

    dst: int
    src: int
    m_step: int
    k_step: int
    src_stride: int
    dst_stride: int
    transpose: bool

    def get_pipe(self) -> int:
        return MTE1

    def validate(self, context: ValidationContext) -> None:
        require_load_path(context, self.dst, self.src)
        dtype = get_tensor(context, self.src).dtype
        require_supported(context, _LOAD_2D_V2, dtype, dtype)
        require_range(context, "m_step", self.m_step, 1, MAX_LOAD2D_FRACTALS)
        require_range(context, "k_step", self.k_step, 1, MAX_LOAD2D_FRACTALS)
        require_range(context, "src_stride", self.src_stride, 0, MAX_LOAD2D_STRIDE)
        require_range(context, "dst_stride", self.dst_stride, 0, MAX_LOAD2D_STRIDE)
        length, strips = self.m_step, self.k_step
        if self.transpose:
            rows, columns = _get_square_shape(context, self.src)
            message = "transposing int8 requires an even m_step, got {}"
            require(context, self.m_step % rows == 0, message, self.m_step)
            message = "transposing float32 requires an even k_step, got {}"
            require(context, self.k_step % columns == 0, message, self.k_step)
            length, strips = self.k_step * rows // columns, self.m_step * columns // rows
        require_in_bounds(
            context,
            make_fractal_footprint(context, self.src, self.k_step, self.src_stride, self.m_step),
        )
        require_destination(
            context, make_fractal_footprint(context, self.dst, strips, self.dst_stride, length)
        )

    def track(self, hazards: HazardState) -> None:
        for row in range(0, self.m_step, _get_row_step(self, hazards)):
            if self.transpose:
                _track_squares(_get_square_row(self, hazards, row), hazards)
            else:
                _track_load_2d(_get_fractal_row(self, hazards, row), hazards)

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        memory, fractals = get_memory(self.dst), self.m_step * self.k_step
        set_load_cost(chip, entry, memory, fractals, fractals * get_port_cycles(chip, memory))

    def execute(self, storage: Storage) -> None:
        for row in range(0, self.m_step, _get_row_step(self, storage)):
            if self.transpose:
                _transpose_squares(_get_square_row(self, storage, row), storage)
            else:
                _execute_load_2d(_get_fractal_row(self, storage, row), storage)


_track_load_2d, _execute_load_2d = jitable(Load2d.track), jitable(Load2d.execute)


@jitable
def set_transposing_cost(chip: ChipState, entry: QueueEntry, memory: int, fractals: int) -> None:
    cycles = get_port_cycles(chip, memory)
    if memory == L0B:
        cycles = max(cycles, FRACTAL_BYTES / _TRANSPOSING_L0B_BYTES_PER_CYCLE)
    set_load_cost(chip, entry, memory, fractals, fractals * cycles)


@jitable
def _get_square_shape(context: TensorContext, src: int) -> tuple[int, int]:
    """Return a source square's extent in fractals: (along its rows, along its columns)."""
    element_bytes = get_tensor(context, src).element_bytes
    return 2 if element_bytes == 1 else 1, 2 if element_bytes == 4 else 1


@jitable
def _count_square_fractals(context: TensorContext, src: int) -> int:
    return max(_get_square_shape(context, src))


@jitable
def _count_fractal_elements(context: TensorContext, src: int) -> int:
    return FRACTAL_LINES * get_c0(get_tensor(context, src))


@jitable
def _get_row_step(load: Load2dV2, context: TensorContext) -> int:
    return _get_square_shape(context, load.src)[0] if load.transpose else 1


@jitable
def _get_fractal_row(load: Load2dV2, context: TensorContext, row: int) -> Load2d:
    """Return the part of `load` that copies row `row` of the source's fractals."""
    offset = row * _count_fractal_elements(context, load.src)
    return Load2d(
        load.dst + offset, load.src + offset, load.k_step, load.src_stride, load.dst_stride, False
    )


@jitable
def _get_square_row(load: Load2dV2, context: TensorContext, row: int) -> LoadWithTranspose:
    """Return the part of `load` that transposes the squares which start at fractal row `row`."""
    rows, columns = _get_square_shape(context, load.src)
    fractal = _count_fractal_elements(context, load.src)
    return LoadWithTranspose(
        dst=load.dst + row * columns // rows * load.dst_stride * fractal,
        src=load.src + row * fractal,
        squares=load.k_step // columns,
        src_stride=columns * load.src_stride,
        dst_stride=rows,
        dst_fractal_stride=load.dst_stride if columns > 1 else 1,
        src_fractal_stride=load.src_stride if columns > 1 else 1,
    )


@jitable
def _validate_fractal_pairs(load: LoadWithTranspose, context: ValidationContext) -> None:
    dtype = get_tensor(context, load.src).dtype
    has_whole_squares = load.src_fractal_stride == 1 and load.src_stride % 2 == 0
    require_capability(
        context,
        has_whole_squares or is_supported(get_parameters(context), _LOAD_2D_V2, dtype, dtype),
        "reads a square as two adjacent fractals; use an even src_stride and src_fractal_stride=1",
    )
    square, remainder = divmod(load.dst_fractal_stride, max(load.dst_stride, 1))
    message = "dst_stride and dst_fractal_stride make square {} overwrite a fractal of square 0"
    require(context, remainder != 0 or square >= load.squares, message, square)


@jitable
def _get_footprints(
    load: LoadWithTranspose, context: TensorContext, half: int
) -> tuple[Footprint, Footprint]:
    """Return the source and target footprints of fractal `half` of every square."""
    fractal = _count_fractal_elements(context, load.src)
    src = load.src + half * load.src_fractal_stride * fractal
    dst = load.dst + half * load.dst_fractal_stride * fractal
    return (
        make_fractal_footprint(context, src, load.squares, load.src_stride, 1),
        make_fractal_footprint(context, dst, load.squares, load.dst_stride, 1),
    )


@jitable
def _track_squares(load: LoadWithTranspose, hazards: HazardState) -> None:
    fractals, source_is_defined = _count_square_fractals(hazards, load.src), True
    for half in range(fractals):
        source, target = _get_footprints(load, hazards, half)
        races.record_read(hazards, source)
        races.record_write(hazards, target, False)
        record_l0_dtype(hazards, load.dst, target)
        mark_defined(hazards, target)
        source_is_defined = source_is_defined and is_span_defined(hazards, source)
    if source_is_defined:
        return
    source, target = _get_footprints(load, hazards, 0)
    words = view_span(hazards.defined)[get_first_word_index(hazards, target) :]
    first_bit = get_bit_index(hazards, source.tensor, source.start_byte)
    c0, second_offset = (
        get_c0(get_tensor(hazards, load.src)),
        (fractals - 1) * load.src_fractal_stride,
    )
    for square in range(load.squares):
        bit = first_bit + square * load.src_stride * FRACTAL_LINES
        first_rows = get_fractal_line_bits(hazards, bit)
        second_rows = get_fractal_line_bits(hazards, bit + second_offset * FRACTAL_LINES)
        for half in range(fractals):
            word = _make_transposed_word(first_rows, second_rows, half, c0)
            words[square * load.dst_stride + half * load.dst_fractal_stride] = word


@jitable
def _make_transposed_word(first_rows: int, second_rows: int, half: int, c0: int) -> int:
    """Return the definedness of result `half`, given the defined rows of both source fractals."""
    line_bits, k_bits = ALL_DEFINED, first_rows
    if c0 > FRACTAL_LINES:
        k_bits |= second_rows << FRACTAL_LINES
    elif c0 < FRACTAL_LINES:  # each source fractal supplies 8 lines
        k_bits, second_bits = first_rows >> half * c0, second_rows >> half * c0
        if second_rows:
            k_bits &= second_bits
        else:
            line_bits = make_low_mask(c0)
    k_bits &= make_low_mask(c0)
    return make_fractal_word(line_bits, ALL_DEFINED if k_bits == make_low_mask(c0) else k_bits)


@jitable
def _transpose_squares(load: LoadWithTranspose, storage: Storage) -> None:
    c0, fractal = get_c0(get_tensor(storage, load.src)), _count_fractal_elements(storage, load.src)
    scratch, half_pitch = (
        view_span(storage.thread_scratch.scratch),
        load.dst_fractal_stride * fractal,
    )
    side = max(c0, FRACTAL_LINES)
    for square in range(load.squares):
        for half in range(_count_square_fractals(storage, load.src)):
            src = load.src + (square * load.src_stride + half * load.src_fractal_stride) * fractal
            widen_fractal(storage, scratch[half * fractal :], src)
        target = view_lanes(storage, load.dst)[square * load.dst_stride * fractal :]
        for column in range(0, side, HALF_LANES):
            line, column_lane = column % FRACTAL_LINES, column // c0 * fractal + column % c0
            for row in range(0, side, HALF_LANES):
                src_lane, k = column_lane + row * c0, row & (c0 - 1)
                dst_lane = half_pitch if column >= FRACTAL_LINES or row >= c0 else 0
                if get_memory(load.dst) == L0B:  # the host stores its fractals with k outermost
                    dst_lane += k * FRACTAL_LINES + line
                    copy_half_lines(
                        target, scratch, HalfLineCopy(dst_lane, FRACTAL_LINES, src_lane, c0)
                    )
                elif row % FRACTAL_LINES == 0:
                    k_pitch = half_pitch if c0 == HALF_LANES else HALF_LANES
                    transpose = HalfLineTranspose(
                        dst_lane + line * c0 + k, c0, k_pitch, src_lane, c0
                    )
                    transpose_half_lines(target, scratch, transpose)
