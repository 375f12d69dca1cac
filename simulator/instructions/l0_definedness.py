"""Definedness of L0 tiles whose last fractals are partial."""

from typing import NamedTuple

from cubesim.platforms.dtypes import ACCUMULATOR_BYTES, FRACTAL_BYTES, FRACTAL_LINES
from cubesim.simulator.checks.definedness import (
    ALL_DEFINED,
    get_first_word_index,
    is_span_defined,
    make_fractal_word,
    make_low_mask,
    make_partial_fractal_word,
)
from cubesim.simulator.checks.operands import get_alignment_bytes
from cubesim.simulator.checks.state import UNDEFINED, HazardState, record_fault
from cubesim.simulator.jit.decorators import jit_noinline, jitable
from cubesim.simulator.jit.records import view_span
from cubesim.simulator.machine import Footprint, ceil_div

_ALL_LINES = (1 << FRACTAL_LINES) - 1
_ACCUMULATOR_FRACTAL_BYTES = FRACTAL_LINES * FRACTAL_LINES * ACCUMULATOR_BYTES


class TileExtent(NamedTuple):
    """The unpadded extent of an L0 tile. Each block of its footprint is a sequence of fractals."""

    lines: int
    elements: int  # along a line
    line_elements: int  # in one fractal
    is_row_major: bool  # true for Zz; in Zn and Nz, a block's fractals hold different lines


@jitable
def is_tile_defined(hazards: HazardState, footprint: Footprint, tile: TileExtent) -> bool:
    """Return whether every element within the unpadded extent of `tile` is defined."""
    return is_span_defined(hazards, footprint) or _are_fractals_defined(hazards, footprint, tile)


@jit_noinline
def _are_fractals_defined(hazards: HazardState, footprint: Footprint, tile: TileExtent) -> bool:
    fractal_bytes = get_alignment_bytes(view_span(hazards.tensors)[footprint.tensor].memory)
    length, pitch = footprint.block_bytes // fractal_bytes, footprint.pitch_bytes // fractal_bytes
    first_word, undefined_bits = get_first_word_index(hazards, footprint), 0
    for block in range(footprint.blocks):
        words = view_span(hazards.defined)[
            first_word + block * pitch : first_word + block * pitch + length
        ]
        interior_word = _get_required_word(tile, block, 0)
        for index in range(length - 1):
            undefined_bits |= interior_word & ~words[index]
        undefined_bits |= _get_required_word(tile, block, length - 1) & ~words[length - 1]
    return not undefined_bits


@jitable
def _get_required_word(tile: TileExtent, block: int, index: int) -> int:
    """Return the definedness word that covers the tile's part of fractal `index` of `block`."""
    line_fractal, element_fractal = (block, index) if tile.is_row_major else (index, block)
    lines, elements = (
        tile.lines - line_fractal * FRACTAL_LINES,
        tile.elements - element_fractal * tile.line_elements,
    )
    return make_partial_fractal_word(lines, elements, tile.line_elements)


@jit_noinline
def mark_partial_tile_defined(hazards: HazardState, c: Footprint, m: int, n: int) -> None:
    """Mark an m by n accumulator as defined, and the rest of its fractals as undefined."""
    tile, length = TileExtent(m, n, FRACTAL_LINES, False), ceil_div(m, FRACTAL_LINES)
    for block in range(c.blocks):
        words = view_span(hazards.defined)[get_first_word_index(hazards, c) + block * length :]
        interior_word = _get_required_word(tile, block, 0)
        for index in range(length - 1):
            words[index] = interior_word
        words[length - 1] = _get_required_word(tile, block, length - 1)


@jit_noinline
def require_fractals_started(hazards: HazardState, c: Footprint) -> None:
    """Record a fault if a fractal of the accumulator is wholly undefined."""
    words = view_span(hazards.defined)[get_first_word_index(hazards, c) :]
    for strip in range(c.blocks):
        for row in range(c.block_bytes // _ACCUMULATOR_FRACTAL_BYTES):
            word = words[strip * c.pitch_bytes // _ACCUMULATOR_FRACTAL_BYTES + row]
            if not (word & _ALL_LINES and word >> FRACTAL_LINES):
                record_fault(hazards, UNDEFINED, c.tensor, 0)


@jitable
def keep_defined_columns(hazards: HazardState, c: Footprint, strip: int, column_bits: int) -> None:
    """Mark as undefined the columns of one strip of `c` that are not in `column_bits`."""
    row_count = c.block_bytes // _ACCUMULATOR_FRACTAL_BYTES
    words = view_span(hazards.defined)[get_first_word_index(hazards, c) + strip * row_count :]
    for row in range(row_count):
        words[row] &= make_fractal_word(ALL_DEFINED, column_bits)


@jit_noinline
def propagate_undefined_lines(
    hazards: HazardState, c: Footprint, operand: Footprint, tile: TileExtent, is_b: bool
) -> None:
    """Mark as undefined the rows of `c` that undefined lines of A produce, or the columns for B.

    Only padding is tolerated: an undefined k, or 16 lines that are all undefined, is a fault.
    """
    c_rows = c.block_bytes // _ACCUMULATOR_FRACTAL_BYTES
    words = view_span(hazards.defined)[get_first_word_index(hazards, c) :]
    for line_fractal in range(ceil_div(tile.lines, FRACTAL_LINES)):
        bits = _get_defined_lines(hazards, operand, tile, line_fractal)
        if not bits:
            record_fault(hazards, UNDEFINED, operand.tensor, 0)
        if bits == _ALL_LINES:
            continue
        if is_b:
            keep_defined_columns(hazards, c, line_fractal, bits)
        else:
            for strip in range(c.blocks):
                words[strip * c_rows + line_fractal] &= make_fractal_word(bits, ALL_DEFINED)


@jitable
def _get_defined_lines(
    hazards: HazardState, operand: Footprint, tile: TileExtent, line_fractal: int
) -> int:
    """Return a bit mask of the lines of one row of fractals that are defined for every k."""
    words = view_span(hazards.defined)[get_first_word_index(hazards, operand) :]
    pitch = operand.pitch_bytes // FRACTAL_BYTES
    bits: int = make_low_mask(min(tile.lines - line_fractal * FRACTAL_LINES, FRACTAL_LINES))
    for k_fractal in range(ceil_div(tile.elements, tile.line_elements)):
        block, index = (line_fractal, k_fractal) if tile.is_row_major else (k_fractal, line_fractal)
        word = words[block * pitch + index]
        has_undefined_k = (_get_required_word(tile, block, index) & ~word) >> FRACTAL_LINES
        bits &= 0 if has_undefined_k else word
    return bits
