"""The cube's 2:4 sparse int8 product.

Of every four elements along k, b stores two, each with a 2-bit index. The first is element `index`
of the four, and the second is element `index + 1`. The chip keeps the indices in a buffer that
parallels L0B. Here they take the float32 lanes of their fractal, one byte in each.
"""

from typing import NamedTuple

import numpy as np

from cubesim.platforms.dtypes import BLOCK_BYTES, FRACTAL_BYTES, FRACTAL_LINES
from cubesim.simulator.checks import races
from cubesim.simulator.checks.definedness import require_defined
from cubesim.simulator.checks.operands import (
    ValidationContext,
    require,
    require_address,
    require_dtype,
    require_in_bounds,
)
from cubesim.simulator.checks.state import HazardState
from cubesim.simulator.instructions.load2d import Load2d
from cubesim.simulator.instructions.mmad import (
    Mmad,
    get_a_lane,
    get_b_lane,
    start_integer_line,
    track_product,
    validate_product,
)
from cubesim.simulator.jit.decorators import jit_always_inline, jitable
from cubesim.simulator.jit.records import Array
from cubesim.simulator.machine import (
    CUBE,
    INT8,
    INT32,
    L0B,
    L1,
    MTE1,
    UINT8,
    Footprint,
    TensorContext,
    ceil_div,
    get_element_offset,
    make_contiguous_footprint,
    make_view_address,
)
from cubesim.simulator.timing.state import ChipState, QueueEntry
from cubesim.simulator.values.storage import Storage, view_bytes, view_lanes

_INDICES_PER_BYTE = 4
_FRACTAL_INDEX_BYTES = FRACTAL_BYTES // _INDICES_PER_BYTE
_LINE_INDEX_BYTES = BLOCK_BYTES // _INDICES_PER_BYTE


class LoadWithSparse(NamedTuple):
    """Load consecutive fractals of a sparse b to L0B, with 128 bytes of `indices` for each."""

    dst: int
    src: int
    indices: int
    fractals: int

    def get_pipe(self) -> int:
        return MTE1

    def validate(self, context: ValidationContext) -> None:
        require_address(context, "dst", self.dst, 1 << L0B)
        _validate_load(_get_load(self, self.dst), context)
        require_dtype(context, "src", self.src, 1 << INT8)
        require_address(context, "indices", self.indices, 1 << L1)
        require_dtype(context, "indices", self.indices, 1 << UINT8)
        require_in_bounds(context, _get_indices(self, context))

    def track(self, hazards: HazardState) -> None:
        races.record_read(hazards, _get_indices(self, hazards))
        require_defined(hazards, _get_indices(self, hazards))
        _track_load(_get_load(self, _tag_as_sparse(self.dst)), hazards)

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        _cost_load(_get_load(self, self.dst), chip, entry)

    def execute(self, storage: Storage) -> None:
        _execute_load(_get_load(self, self.dst), storage)
        source = view_bytes(storage, _get_indices(self, storage))
        target = _view_indices(storage, self.dst)
        for byte in range(self.fractals * _FRACTAL_INDEX_BYTES):
            target[byte] = source[byte]


class MmadWithSparse(NamedTuple):
    """An Mmad whose b has k / 2 rows, from LoadWithSparse. The manual gives it Mmad's duration."""

    c: int
    a: int
    b: int
    m: int
    n: int
    k: int
    init: bool

    def get_pipe(self) -> int:
        return CUBE

    def validate(self, context: ValidationContext) -> None:
        validate_product(_get_mmad(self, self.b), context, ceil_div(self.k, 2))
        require_dtype(context, "a", self.a, 1 << INT8)
        require(context, self.m != 1, "m must be at least 2, since there is no sparse GEMV mode")

    def track(self, hazards: HazardState) -> None:
        track_product(_get_mmad(self, _tag_as_sparse(self.b)), hazards, ceil_div(self.k, 2))

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        _cost_mmad(_get_mmad(self, self.b), chip, entry)

    def execute(self, storage: Storage) -> None:
        mmad, indices = _get_mmad(self, self.b), _view_indices(storage, self.b)
        a, b = (
            view_lanes(storage, self.a).view(np.int32),
            view_lanes(storage, self.b).view(np.int32),
        )
        for row in range(self.m):
            for strip in range(ceil_div(self.n, FRACTAL_LINES)):
                sums = start_integer_line(mmad, storage, row, strip)
                for b_row in range(ceil_div(self.k, 2)):
                    b_lane = get_b_lane(mmad, storage, b_row, strip)
                    group_k = b_row // 2 * 4
                    group_lane = get_a_lane(mmad, storage, row, group_k)
                    for column in range(FRACTAL_LINES):
                        position = _get_position(indices, b_lane // FRACTAL_BYTES, column, b_row)
                        if group_k + position < self.k:
                            sums[column] += a[group_lane + position] * b[b_lane + column]


_validate_load, _track_load = jitable(Load2d.validate), jitable(Load2d.track)
_cost_load, _execute_load = jitable(Load2d.cost), jitable(Load2d.execute)
_cost_mmad = jitable(Mmad.cost)


@jitable
def _get_position(indices: Array, fractal: int, line: int, b_row: int) -> int:
    """Return the position, among its four elements along k, of an element of b."""
    byte, field = divmod(b_row % BLOCK_BYTES, _INDICES_PER_BYTE)
    byte += fractal * _FRACTAL_INDEX_BYTES + line * _LINE_INDEX_BYTES
    position: int = (indices[byte] >> 2 * field & 3) + b_row % 2
    return min(position, 3)


@jit_always_inline
def _view_indices(storage: Storage, b: int) -> Array:
    address = make_view_address(b, INT32, get_element_offset(b) // _INDICES_PER_BYTE)
    return view_lanes(storage, address).view(np.int32)


@jitable
def _tag_as_sparse(b: int) -> int:
    """Return `b` as uint8, so that L0's dtype check tells sparse fractals from dense ones."""
    return make_view_address(b, UINT8, get_element_offset(b))


@jitable
def _get_load(load: LoadWithSparse, dst: int) -> Load2d:
    return Load2d(dst, load.src, load.fractals, 1, 1, False)


@jitable
def _get_indices(load: LoadWithSparse, context: TensorContext) -> Footprint:
    return make_contiguous_footprint(context, load.indices, load.fractals * _FRACTAL_INDEX_BYTES)


@jitable
def _get_mmad(mmad: MmadWithSparse, b: int) -> Mmad:
    return Mmad(mmad.c, mmad.a, b, mmad.m, mmad.n, mmad.k, mmad.init, False, False)
