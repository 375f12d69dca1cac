"""The cube's int4 instructions.

Their operands have dtype int8. A byte holds two consecutive elements, the first in its low bits.
Other loads move such bytes as int8.
"""

from typing import NamedTuple

import numpy as np

from cubesim.platforms.dtypes import BLOCK_BYTES, FRACTAL_BYTES, FRACTAL_LINES
from cubesim.platforms.isa_limits import MAX_LOAD2D_FRACTALS, MAX_LOAD2D_STRIDE, MAX_MMAD_EXTENT
from cubesim.simulator.checks import races
from cubesim.simulator.checks.definedness import (
    ALL_DEFINED,
    get_bit_index,
    get_first_word_index,
    is_bit_set,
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
)
from cubesim.simulator.checks.state import HazardState
from cubesim.simulator.instructions.bias import MmadBias, write_bias_rows
from cubesim.simulator.instructions.fractal_grid import make_fractal_footprint
from cubesim.simulator.instructions.load2d import require_load_path
from cubesim.simulator.instructions.mmad import Mmad, get_a_lane, get_b_lane, start_integer_line
from cubesim.simulator.instructions.transposing_loads import set_transposing_cost
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.jit.records import view_span
from cubesim.simulator.machine import CUBE, INT8, L0B, MTE1, Footprint, TensorContext, ceil_div
from cubesim.simulator.timing.state import ChipState, QueueEntry
from cubesim.simulator.values.storage import Storage, view_bytes, view_lanes

_SQUARE_FRACTALS = 4


class LoadInt4WithTranspose(NamedTuple):
    """A LoadWithTranspose to L0B, of squares of 64 by 64 int4 in four consecutive fractals."""

    dst: int
    src: int
    squares: int
    src_stride: int
    dst_stride: int
    dst_fractal_stride: int

    def get_pipe(self) -> int:
        return MTE1

    def validate(self, context: ValidationContext) -> None:
        require_address(context, "dst", self.dst, 1 << L0B)
        require_load_path(context, self.dst, self.src)
        require_dtype(context, "src", self.src, 1 << INT8)
        max_stride = MAX_LOAD2D_STRIDE + 1
        require_range(context, "squares", self.squares, 1, MAX_LOAD2D_FRACTALS)
        require_range(context, "src_stride", self.src_stride, 0, _SQUARE_FRACTALS * max_stride)
        require_range(context, "dst_stride", self.dst_stride, 1, max_stride)
        require_range(context, "dst_fractal_stride", self.dst_fractal_stride, 1, max_stride)
        require_in_bounds(context, _get_source(self, context))
        for fractal in range(_SQUARE_FRACTALS):
            require_destination(context, _get_target(self, context, fractal))
            square, remainder = divmod(fractal * self.dst_fractal_stride, max(self.dst_stride, 1))
            is_disjoint = fractal == 0 or remainder != 0 or square >= self.squares
            message = "dst_stride and dst_fractal_stride make square {} overlap square 0"
            require(context, is_disjoint, message, square)

    def track(self, hazards: HazardState) -> None:
        source = _get_source(self, hazards)
        races.record_read(hazards, source)
        for fractal in range(_SQUARE_FRACTALS):
            target = _get_target(self, hazards, fractal)
            races.record_write(hazards, target, False)
            record_l0_dtype(hazards, self.dst, target)
            mark_defined(hazards, target)
        first_bit = get_bit_index(hazards, source.tensor, source.start_byte)
        first_word = get_first_word_index(hazards, _get_target(self, hazards, 0))
        for square in range(self.squares):
            square_bit, k_bits = first_bit + square * self.src_stride * FRACTAL_LINES, 0
            for pair in range(BLOCK_BYTES):  # with an odd k, the second row of a pair is padding
                k_bits |= is_bit_set(hazards, square_bit + 2 * pair) << pair
            for fractal in range(0 if k_bits == make_low_mask(BLOCK_BYTES) else _SQUARE_FRACTALS):
                index = first_word + square * self.dst_stride + fractal * self.dst_fractal_stride
                view_span(hazards.defined)[index] = make_fractal_word(ALL_DEFINED, k_bits)

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        set_transposing_cost(chip, entry, L0B, self.squares * _SQUARE_FRACTALS)

    def execute(self, storage: Storage) -> None:
        source = view_bytes(storage, _get_source(self, storage))
        lanes = view_lanes(storage, self.dst).view(np.int32)
        for square in range(self.squares):
            for column in range(_SQUARE_FRACTALS * FRACTAL_LINES):
                fractal, line = divmod(column, FRACTAL_LINES)
                fractal = square * self.dst_stride + fractal * self.dst_fractal_stride
                first_byte = square * self.src_stride * FRACTAL_BYTES + column // 2
                for pair in range(BLOCK_BYTES):
                    byte = first_byte + 2 * pair * BLOCK_BYTES
                    low = _get_element(source[byte], column)
                    high = _get_element(source[byte + BLOCK_BYTES], column)
                    lane = fractal * FRACTAL_BYTES + pair * FRACTAL_LINES + line
                    lanes[lane] = high << 4 | low & 0xF


class MmadInt4(NamedTuple):
    """An Mmad whose `k` counts int4 elements. With `init`, a nonzero `bias` is as in MmadBias."""

    c: int
    a: int
    b: int
    bias: int
    m: int
    n: int
    k: int
    init: bool

    def get_pipe(self) -> int:
        return CUBE

    def validate(self, context: ValidationContext) -> None:
        if _has_bias(self):
            _validate_bias(_get_bias_mmad(self), context)
        else:
            _validate_mmad(_get_mmad(self, self.init), context)
        require_dtype(context, "a", self.a, 1 << INT8)
        require_range(context, "k", self.k, 1, MAX_MMAD_EXTENT)

    def track(self, hazards: HazardState) -> None:
        if _has_bias(self):
            _track_bias(_get_bias_mmad(self), hazards)
        else:
            _track_mmad(_get_mmad(self, self.init), hazards)

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        _cost_mmad(_get_mmad(self, self.init), chip, entry)

    def execute(self, storage: Storage) -> None:
        if _has_bias(self):
            write_bias_rows(_get_bias_mmad(self), storage)
        mmad = _get_mmad(self, self.init != 0 and not _has_bias(self))
        a, b = (
            view_lanes(storage, self.a).view(np.int32),
            view_lanes(storage, self.b).view(np.int32),
        )
        for row in range(self.m):
            for strip in range(ceil_div(self.n, FRACTAL_LINES)):
                sums = start_integer_line(mmad, storage, row, strip)
                for k in range(self.k):
                    left = _get_element(a[get_a_lane(mmad, storage, row, k // 2)], k)
                    right = b[get_b_lane(mmad, storage, k // 2, strip) :]
                    for column in range(FRACTAL_LINES):
                        sums[column] += left * _get_element(right[column], k)


_validate_mmad, _track_mmad = jitable(Mmad.validate), jitable(Mmad.track)
_cost_mmad = jitable(Mmad.cost)
_validate_bias, _track_bias = jitable(MmadBias.validate), jitable(MmadBias.track)


@jitable
def _get_element(byte: int, index: int) -> int:
    """Return the low int4 of `byte` for an even `index`, and the high one for an odd `index`."""
    return ((byte >> 4 * (index & 1) & 0xF) ^ 8) - 8


@jitable
def _has_bias(mmad: MmadInt4) -> bool:
    return mmad.bias != 0 and mmad.init != 0


@jitable
def _get_mmad(mmad: MmadInt4, init: bool) -> Mmad:
    """Return the int8 Mmad that has the same footprints and duration."""
    return Mmad(mmad.c, mmad.a, mmad.b, mmad.m, mmad.n, ceil_div(mmad.k, 2), init, False, False)


@jitable
def _get_bias_mmad(mmad: MmadInt4) -> MmadBias:
    c, a, b, bias, m, n, k, _ = mmad
    return MmadBias(c, a, b, bias, m, n, ceil_div(k, 2), False, False)


@jitable
def _get_source(load: LoadInt4WithTranspose, context: TensorContext) -> Footprint:
    return make_fractal_footprint(
        context, load.src, load.squares, load.src_stride, _SQUARE_FRACTALS
    )


@jitable
def _get_target(load: LoadInt4WithTranspose, context: TensorContext, fractal: int) -> Footprint:
    """Return the footprint of result `fractal` of every square."""
    dst = load.dst + fractal * load.dst_fractal_stride * FRACTAL_BYTES
    return make_fractal_footprint(context, dst, load.squares, load.dst_stride, 1)
