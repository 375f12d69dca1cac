"""The cube's matrix multiply-accumulate."""

from typing import NamedTuple

import numpy as np

from cubesim.platforms.dtypes import ACCUMULATOR_BYTES, FRACTAL_LINES
from cubesim.platforms.isa_limits import (
    MAX_MMAD_EXTENT,
    requires_mmad_barrier,
)
from cubesim.simulator.checks import races
from cubesim.simulator.checks.capabilities import require_capability, require_supported
from cubesim.simulator.checks.definedness import mark_defined
from cubesim.simulator.checks.l0_dtypes import record_l0_dtype, require_l0_dtype
from cubesim.simulator.checks.operands import (
    ValidationContext,
    require_address,
    require_destination,
    require_dtype,
    require_in_bounds,
    require_range,
    require_same_dtype,
)
from cubesim.simulator.checks.state import (
    UNDEFINED,
    HazardState,
    record_fault,
)
from cubesim.simulator.instructions.fractal_grid import (
    FractalGrid,
    get_fractal_index,
    make_grid_footprint,
)
from cubesim.simulator.instructions.l0_definedness import (
    TileExtent,
    is_tile_defined,
    mark_partial_tile_defined,
    propagate_undefined_lines,
    require_fractals_started,
)
from cubesim.simulator.jit.decorators import jit_always_inline, jit_noinline, jitable
from cubesim.simulator.jit.records import Array, view_span
from cubesim.simulator.machine import (
    CUBE,
    FLOAT32,
    FLOAT_DTYPE_MASK,
    INT8,
    INT32,
    L0A,
    L0B,
    L0C,
    Footprint,
    ceil_div,
    count_blocks,
    get_c0,
    get_tensor,
    make_strided_footprint,
    round_up,
)
from cubesim.simulator.parameters import get_instruction_id, get_parameters
from cubesim.simulator.timing.state import COMPUTE, ChipState, QueueEntry
from cubesim.simulator.values.multiply import (
    PanelProduct,
    multiply_double_panel,
    multiply_single_panel,
)
from cubesim.simulator.values.storage import Storage, view_lanes

type _Context = ValidationContext | HazardState | Storage

_ACCUMULATOR_FRACTAL_ELEMENTS = FRACTAL_LINES * FRACTAL_LINES
_MMAD, _ALIGNED_MMAD = map(get_instruction_id, ("Mmad", "Mmad:k_align"))

jitable(requires_mmad_barrier)  # the platforms layer cannot import the decorator


class Mmad(NamedTuple):
    """c[m, n] += a[m, k] @ b[k, n], or = with `init`.

    a is in L0A, as Zz or Nz according to the chip. b is Zn in L0B and c is Nz in L0C. Each is
    packed for this m, n and k, and `k_align` pads the k of a float32 a to 16. With m = 1, a is k
    consecutive elements (GEMV mode) unless `disable_gemv`. Every element starts from the
    accumulator and adds its products in ascending k, rounding each sum to float32.
    """

    c: int
    a: int
    b: int
    m: int
    n: int
    k: int
    init: bool
    disable_gemv: bool
    k_align: bool

    def get_pipe(self) -> int:
        return CUBE

    def validate(self, context: ValidationContext) -> None:
        validate_product(self, context, self.k)

    def track(self, hazards: HazardState) -> None:
        track_product(self, hazards, self.k)

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        tensor, parameters = get_tensor(chip, self.a), chip.parameters
        k_per_cycle = (
            parameters.int8_k_per_cycle if tensor.dtype == INT8 else parameters.float16_k_per_cycle
        )
        if tensor.dtype == FLOAT32:
            k_per_cycle = (
                parameters.hf32_k_per_cycle if chip.hf32 else parameters.float32_k_per_cycle
            )
        padded_k = count_blocks(tensor, self.k) * get_c0(tensor)
        fractals = ceil_div(self.m, FRACTAL_LINES) * ceil_div(self.n, FRACTAL_LINES)
        fractal_cycles = ceil_div(padded_k, k_per_cycle)
        chip.cube_macs += fractals * _ACCUMULATOR_FRACTAL_ELEMENTS * padded_k
        entry.action = COMPUTE
        entry.cycles = fractals * fractal_cycles + parameters.mmad_overhead_cycles
        entry.first_result_cycles = fractal_cycles + parameters.mmad_overhead_cycles

    def execute(self, storage: Storage) -> None:
        a, b, c = (
            view_lanes(storage, self.a),
            view_lanes(storage, self.b),
            view_lanes(storage, self.c),
        )
        c0, strips = get_c0(get_tensor(storage, self.a)), ceil_div(self.n, FRACTAL_LINES)
        fractal, a_grid = FRACTAL_LINES * c0, _get_a_grid(self, storage)
        if _is_gemv(self):  # spread the row over the first lines of fractals
            row, a = a, view_span(storage.thread_scratch.scratch)
            for index in range(self.k):
                a[(index & -c0) * FRACTAL_LINES + (index & (c0 - 1))] = row[index]
        c_strip = ceil_div(self.m, FRACTAL_LINES) * _ACCUMULATOR_FRACTAL_ELEMENTS
        product = PanelProduct(
            self.m,
            self.k,
            a_row_pitch=get_fractal_index(a_grid, 1, 0) * fractal,
            a_pitch=get_fractal_index(a_grid, 0, 1) * fractal,
            b_pitch=strips * fractal,
            c_pitch=c_strip,
            c0=c0,
            init=self.init,
        )
        for strip in range(0, strips, 2):
            if strip + 1 < strips:
                multiply_double_panel(c[strip * c_strip :], a, b[strip * fractal :], product)
            else:
                multiply_single_panel(c[strip * c_strip :], a, b[strip * fractal :], product)


@jitable
def validate_product(mmad: Mmad, context: ValidationContext, b_k: int) -> None:
    """Check the operands. `b_k` is the row count of b, which is below k if b is sparse."""
    require_address(context, "c", mmad.c, 1 << L0C)
    require_address(context, "a", mmad.a, 1 << L0A)
    require_address(context, "b", mmad.b, 1 << L0B)
    require_same_dtype(context, "b", mmad.b, mmad.a)
    require_dtype(context, "a", mmad.a, FLOAT_DTYPE_MASK | 1 << INT8)
    dtype = get_tensor(context, mmad.a).dtype
    accumulator_dtype = INT32 if dtype == INT8 else FLOAT32
    require_supported(context, _MMAD, dtype, accumulator_dtype)
    require_dtype(context, "c", mmad.c, 1 << accumulator_dtype)
    require_range(context, "m", mmad.m, 1, MAX_MMAD_EXTENT)
    require_range(context, "n", mmad.n, 1, MAX_MMAD_EXTENT)
    require_range(context, "k", mmad.k, 1, MAX_MMAD_EXTENT)
    if mmad.disable_gemv:
        message = "cannot disable GEMV mode; store a as k consecutive elements, or use m=2"
        require_capability(context, get_parameters(context).can_disable_gemv, message)
    if mmad.k_align:
        require_supported(context, _ALIGNED_MMAD, FLOAT32, FLOAT32)
    a, b, c = _get_footprints(mmad, context, b_k)
    require_in_bounds(context, a)
    require_in_bounds(context, b)
    require_destination(context, c)


@jitable
def track_product(mmad: Mmad, hazards: HazardState, b_k: int) -> None:
    """Record the accesses, and propagate undefined lines from a and b to c."""
    a, b, c = _get_footprints(mmad, hazards, b_k)
    races.record_read(hazards, a)
    races.record_read(hazards, b)
    require_l0_dtype(hazards, mmad.a, a)
    require_l0_dtype(hazards, mmad.b, b)
    if not mmad.init:
        require_l0_dtype(hazards, mmad.c, c)
    record_l0_dtype(hazards, mmad.c, c)
    races.record_write(hazards, c, mmad.init != 0 or not requires_mmad_barrier(mmad.m, mmad.n))
    a_tile, b_tile, c_tile = _get_tiles(mmad, hazards, b_k)
    is_same_tile = (
        hazards.last_accumulator == mmad.c and hazards.last_accumulator_shape == _pack_shape(mmad)
    )
    if mmad.init or not is_same_tile:  # otherwise the previous Mmad defined this tile
        hazards.last_accumulator, hazards.last_accumulator_shape = mmad.c, _pack_shape(mmad)
        _record_row_pitch(hazards, c, round_up(mmad.m, FRACTAL_LINES))
        if not mmad.init and not is_tile_defined(hazards, c, c_tile):
            require_fractals_started(hazards, c)
        elif (mmad.m | mmad.n) % FRACTAL_LINES:
            mark_partial_tile_defined(hazards, c, mmad.m, mmad.n)
        elif mmad.init:
            mark_defined(hazards, c)
    if not is_tile_defined(hazards, a, a_tile):
        if _is_gemv(mmad):
            record_fault(hazards, UNDEFINED, a.tensor, 0)
        else:
            propagate_undefined_lines(hazards, c, a, a_tile, False)
    if not is_tile_defined(hazards, b, b_tile):
        propagate_undefined_lines(hazards, c, b, b_tile, True)


@jitable
def _pack_shape(mmad: Mmad) -> int:
    return mmad.m * (MAX_MMAD_EXTENT + 1) + mmad.n


@jitable
def _is_gemv(mmad: Mmad) -> bool:
    return mmad.m == 1 and not mmad.disable_gemv


@jitable
def _get_a_grid(mmad: Mmad, context: _Context) -> FractalGrid:
    tensor = get_tensor(context, mmad.a)
    breadth, depth = ceil_div(mmad.m, FRACTAL_LINES), count_blocks(tensor, mmad.k)
    if _is_gemv(mmad):  # each line holds the next c0 elements of the row
        return FractalGrid(ceil_div(depth, FRACTAL_LINES), 1, False, 1)
    if get_parameters(context).is_l0a_nz:
        return FractalGrid(breadth, depth, True, breadth)
    is_padded = mmad.k_align and tensor.dtype == FLOAT32
    return FractalGrid(breadth, depth, False, round_up(depth, 2) if is_padded else depth)


@jitable
def _get_footprints(
    mmad: Mmad, context: _Context, b_k: int
) -> tuple[Footprint, Footprint, Footprint]:
    columns, depth = (
        ceil_div(mmad.n, FRACTAL_LINES),
        count_blocks(get_tensor(context, mmad.a), b_k),
    )
    c_strip = ceil_div(mmad.m, FRACTAL_LINES) * _ACCUMULATOR_FRACTAL_ELEMENTS
    return (
        make_grid_footprint(context, mmad.a, _get_a_grid(mmad, context)),
        make_grid_footprint(context, mmad.b, FractalGrid(columns, depth, True, columns)),
        make_strided_footprint(context, mmad.c, c_strip, columns, c_strip),
    )


@jitable
def _get_tiles(
    mmad: Mmad, hazards: HazardState, b_k: int
) -> tuple[TileExtent, TileExtent, TileExtent]:
    c0 = get_c0(get_tensor(hazards, mmad.a))
    a_tile = TileExtent(mmad.m, mmad.k, c0, not get_parameters(hazards).is_l0a_nz)
    if _is_gemv(mmad):
        a_tile = TileExtent(ceil_div(mmad.k, c0), min(mmad.k, c0), c0, True)
    return (
        a_tile,
        TileExtent(mmad.n, b_k, c0, False),
        TileExtent(mmad.m, mmad.n, FRACTAL_LINES, False),
    )


@jitable
def get_a_lane(mmad: Mmad, storage: Storage, row: int, k: int) -> int:
    """Return the index of a[row, k] among the lanes that start at `mmad.a`."""
    if _is_gemv(mmad):
        return k
    c0 = get_c0(get_tensor(storage, mmad.a))
    fractal = get_fractal_index(_get_a_grid(mmad, storage), row // FRACTAL_LINES, k // c0)
    return (fractal * FRACTAL_LINES + row % FRACTAL_LINES) * c0 + k % c0


@jitable
def get_b_lane(mmad: Mmad, storage: Storage, k: int, strip: int) -> int:
    """Return the index of the 16 lanes of row `k` of b in the strip of columns `strip`."""
    c0 = get_c0(get_tensor(storage, mmad.b))
    return ((k // c0 * ceil_div(mmad.n, FRACTAL_LINES) + strip) * c0 + k % c0) * FRACTAL_LINES


@jit_always_inline
def start_integer_line(mmad: Mmad, storage: Storage, row: int, strip: int) -> Array:
    """Return 16 int32 accumulators of one row of c, after zeroing them if `mmad.init`."""
    first_lane = (strip * round_up(mmad.m, FRACTAL_LINES) + row) * FRACTAL_LINES
    sums = view_lanes(storage, mmad.c)[first_lane : first_lane + FRACTAL_LINES].view(np.int32)
    for column in range(FRACTAL_LINES if mmad.init else 0):
        sums[column] = 0
    return sums


@jitable
def get_l0c_fractal_index(hazards: HazardState, footprint: Footprint) -> int:
    """Return the index, within the whole of L0C, of the footprint's first fractal."""
    start_byte: int = view_span(hazards.tensors)[footprint.tensor].start_byte + footprint.start_byte
    return start_byte // (_ACCUMULATOR_FRACTAL_ELEMENTS * ACCUMULATOR_BYTES)


@jit_noinline
def _record_row_pitch(hazards: HazardState, c: Footprint, pitch_rows: int) -> None:
    """Record the accumulator's row pitch, against which Fixpipe checks its own."""
    first, strip_fractals = get_l0c_fractal_index(hazards, c), pitch_rows // FRACTAL_LINES
    last_strip, instruction = (c.blocks - 1) * strip_fractals, hazards.instruction
    fractals = hazards.accumulator_fractals[first : first + last_strip + strip_fractals]
    for index in range(len(fractals)):
        fractals[index].instruction = instruction
        fractals[index].pitch_rows = pitch_rows if index < last_strip else 0
