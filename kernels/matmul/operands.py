"""Matmul operand transfers: GM to L1, and L1 to L0A or L0B.

L1 holds a chunk as GM's rows in strips of c0 columns, whether or not the operand is transposed.
The load to L0 transposes it if necessary.
"""

from typing import NamedTuple

from cubesim.kernels.common.strided_copy import StridedCopy, emit_strided_copy
from cubesim.platforms.dtypes import FRACTAL_LINES
from cubesim.platforms.isa_limits import MAX_LOAD2D_FRACTALS, MAX_ND2NZ_PITCH
from cubesim.simulator.jit.decorators import jit_noinline, jitable
from cubesim.simulator.machine import ceil_div, round_up
from cubesim.simulator.program.address_calls import reinterpret_address
from cubesim.simulator.program.builder import Builder
from cubesim.simulator.program.copy_calls import copy_nd2nz
from cubesim.simulator.program.cube_calls import (
    load_2d,
    load_2d_with_transpose,
    load_3d,
    plain_sweep,
)
from cubesim.simulator.program.queues import Queue
from cubesim.tiling.matmul.storage import CopyMethod

_NZ, _STRIPS = map(int, (CopyMethod.NZ, CopyMethod.STRIPS))
_SQUARE_FRACTALS = 2


class MatmulOperand(NamedTuple):
    """The GM layout and L1 queue of A or B."""

    is_b: bool
    address: int
    matrix_elements: int
    pitch: int  # the columns of an ND matrix, or the padded rows of an NZ one
    copy_method: int  # a CopyMethod
    copy_dtype: int  # as which Nd2Nz reads the operand
    copy_c0: int  # of that dtype
    k_is_rows: bool
    loads_squares: bool  # LoadWithTranspose transposes it, in squares of c0 x c0 int8 elements
    c0: int
    slots: Queue
    flag_queue: Queue  # `slots`, or for a paired B those of A
    step_count: int  # K steps per chunk
    resident: bool
    prefetched: bool


class MatrixChunk(NamedTuple):
    """The contents of one L1 slot: rows of A or columns of B, over a range of K."""

    matrix: int
    first_line: int
    line_count: int
    first_k: int
    k: int


@jitable
def copy_chunk(builder: Builder, operand: MatmulOperand, l1: int, chunk: MatrixChunk) -> None:
    """Copy `chunk` from GM to the slot `l1`."""
    row, rows, column, columns = chunk.first_line, chunk.line_count, chunk.first_k, chunk.k
    if operand.k_is_rows:
        row, rows, column, columns = column, columns, row, rows
    matrix = operand.address + chunk.matrix * operand.matrix_elements
    c0, pitch, l1_rows = operand.c0, operand.pitch, _count_l1_rows(operand, chunk)
    if operand.copy_method == _NZ:
        strips = StridedCopy(ceil_div(columns, c0), rows, pitch, l1_rows)
        emit_strided_copy(builder, l1, matrix + column * pitch + row * c0, c0, strips)
        return
    source = matrix + row * pitch + column
    if operand.copy_method == _STRIPS:
        strip = StridedCopy(rows, 1, pitch // c0, 1)
        for offset in range(0, columns, c0):
            emit_strided_copy(builder, l1 + offset * l1_rows, source + offset, c0, strip)
        return
    if operand.copy_c0 != c0:
        l1, source = (
            _view_as_copy_dtype(builder, operand, l1),
            _view_as_copy_dtype(builder, operand, source),
        )
        ratio = c0 // operand.copy_c0
        c0, pitch, columns = operand.copy_c0, pitch // ratio, columns // ratio
    if pitch <= MAX_ND2NZ_PITCH:
        copy_nd2nz(builder, l1, source, rows, columns, pitch, l1_rows)
    else:
        for index in range(rows):
            copy_nd2nz(
                builder, l1 + index * c0, source + index * pitch, 1, columns, columns, l1_rows
            )


@jit_noinline
def _view_as_copy_dtype(builder: Builder, operand: MatmulOperand, address: int) -> int:
    return reinterpret_address(builder, address, operand.copy_dtype)


@jitable
def load_step(
    builder: Builder,
    operand: MatmulOperand,
    l0: int,
    l1: int,
    chunk: MatrixChunk,
    k_range: tuple[int, int],
) -> None:
    """Load `k_range`, as (first, count) within `chunk`, from `l1` to `l0`."""
    first_k, k_extent = k_range
    c0, rows = operand.c0, _count_l1_rows(operand, chunk)
    height, width = plain_sweep(1), plain_sweep(rows)
    if operand.loads_squares:
        _load_squares(builder, operand, l0, l1 + first_k * c0, rows, (chunk.line_count, k_extent))
    elif operand.k_is_rows:
        load_3d(builder, l0, l1, height, width, k_range, (0, round_up(chunk.line_count, c0)), True)
    elif not operand.is_b:
        columns = first_k, round_up(k_extent, c0)
        load_3d(builder, l0, l1, height, width, (0, rows), columns, False)
    else:
        fractals = ceil_div(k_extent, c0) * rows // FRACTAL_LINES
        for fractal in range(0, fractals, MAX_LOAD2D_FRACTALS):
            offset = fractal * FRACTAL_LINES * c0
            count = min(fractals - fractal, MAX_LOAD2D_FRACTALS)
            load_2d(builder, l0 + offset, l1 + first_k * rows + offset, count, 1, 1, False)


@jit_noinline
def _load_squares(
    builder: Builder, operand: MatmulOperand, l0: int, l1: int, rows: int, shape: tuple[int, int]
) -> None:
    """Transpose `shape`, as (lines, k), from strips of `rows` rows, with the fewest loads."""
    c0, fractal = operand.c0, FRACTAL_LINES * operand.c0
    strips, depth = ceil_div(shape[0], c0), ceil_div(shape[1], c0)
    # Each of these is (square count, L1 stride, L0 stride), with the strides in fractals.
    inner = strips, rows // FRACTAL_LINES, _SQUARE_FRACTALS * (1 if operand.is_b else depth)
    outer = depth, _SQUARE_FRACTALS, _SQUARE_FRACTALS * strips if operand.is_b else 1
    if depth > strips:
        inner, outer = outer, inner
    second_fractal_stride = 1 if operand.is_b else depth
    for index in range(outer[0]):
        source, target = l1 + index * outer[1] * fractal, l0 + index * outer[2] * fractal
        load_2d_with_transpose(builder, target, source, *inner, second_fractal_stride)


@jitable
def _count_l1_rows(operand: MatmulOperand, chunk: MatrixChunk) -> int:
    """Return the rows per strip. An [n, k] B is padded to fractals, which gives L0B order."""
    if operand.k_is_rows:
        return round_up(chunk.k, operand.c0) if operand.loads_squares else chunk.k
    return round_up(chunk.line_count, FRACTAL_LINES) if operand.is_b else chunk.line_count
