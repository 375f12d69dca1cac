"""Load2dFromGm: copy complete fractals from GM to L0A or L0B."""

from typing import NamedTuple

from cubesim.platforms.dtypes import BLOCK_BYTES, FRACTAL_LINES
from cubesim.platforms.isa_limits import MAX_LOAD2D_FRACTALS, MAX_LOAD2D_STRIDE
from cubesim.simulator.checks.capabilities import require_data_path
from cubesim.simulator.checks.definedness import get_first_word_index, make_low_mask
from cubesim.simulator.checks.l0_dtypes import record_l0_dtype
from cubesim.simulator.checks.operands import (
    ValidationContext,
    require_address,
    require_destination,
    require_dtype,
    require_in_bounds,
    require_range,
    require_same_dtype,
)
from cubesim.simulator.checks.state import READ, HazardState
from cubesim.simulator.checks.undefined_reads import (
    ByteRange,
    find_overlapping_blocks,
    get_block_overlap,
)
from cubesim.simulator.instructions.copies import get_l2_flag, track_read_from_gm
from cubesim.simulator.instructions.fractal_grid import make_fractal_footprint
from cubesim.simulator.instructions.load2d import Load2d
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.jit.records import view_span
from cubesim.simulator.machine import (
    FLOAT_DTYPE_MASK,
    GM,
    INT8,
    L0A,
    L0B,
    MTE2,
    Footprint,
    TensorContext,
    ceil_div,
    get_memory,
)
from cubesim.simulator.timing.memory import set_transfer_cost
from cubesim.simulator.timing.state import ChipState, QueueEntry
from cubesim.simulator.values.storage import Storage, must_commit_atomics


class Load2dFromGm(NamedTuple):
    """A Load2d on MTE2, which cannot transpose. Its rate is assumed to be that from GM to L1."""

    dst: int
    src: int
    fractals: int
    src_stride: int
    dst_stride: int
    bypasses_l2: bool

    def get_pipe(self) -> int:
        return MTE2

    def validate(self, context: ValidationContext) -> None:
        require_address(context, "dst", self.dst, 1 << L0A | 1 << L0B)
        require_address(context, "src", self.src, 1 << GM)
        require_data_path(context, GM, get_memory(self.dst), "copy to L1 and load from there")
        require_same_dtype(context, "dst", self.dst, self.src)
        require_dtype(context, "src", self.src, FLOAT_DTYPE_MASK | 1 << INT8)
        require_range(context, "fractals", self.fractals, 1, MAX_LOAD2D_FRACTALS)
        require_range(context, "src_stride", self.src_stride, 0, MAX_LOAD2D_STRIDE)
        require_range(context, "dst_stride", self.dst_stride, 0, MAX_LOAD2D_STRIDE)
        source, target = _get_footprints(self, context)
        require_in_bounds(context, source)
        require_destination(context, target)

    def track(self, hazards: HazardState) -> None:
        source, target = _get_footprints(self, hazards)
        track_read_from_gm(hazards, source, target)
        record_l0_dtype(hazards, self.dst, target)

    def mark_undefined(self, hazards: HazardState, gm_range: ByteRange) -> None:
        source, target = _get_footprints(self, hazards)
        words = view_span(hazards.defined)[get_first_word_index(hazards, target) :]
        for fractal in range(*find_overlapping_blocks(source, gm_range)):
            start, end = get_block_overlap(source, fractal, gm_range)
            end_line = min(ceil_div(end, BLOCK_BYTES), FRACTAL_LINES)
            line_bits = make_low_mask(end_line) & ~make_low_mask(start // BLOCK_BYTES)
            words[fractal * self.dst_stride] &= ~line_bits

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        source = _get_footprints(self, chip)[0]
        chip.traffic_bytes[GM, get_memory(self.dst)] += source.blocks * source.block_bytes
        access = READ | get_l2_flag(self.bypasses_l2)
        set_transfer_cost(chip, entry, source, access, chip.parameters.gm_to_l1_bytes_per_cycle)

    def execute(self, storage: Storage) -> None:
        if not must_commit_atomics(storage, _get_footprints(self, storage)[0]):
            strides = self.src_stride, self.dst_stride
            _execute_load_2d(Load2d(self.dst, self.src, self.fractals, *strides, False), storage)


_execute_load_2d = jitable(Load2d.execute)


@jitable
def _get_footprints(load: Load2dFromGm, context: TensorContext) -> tuple[Footprint, Footprint]:
    """Return the source and target footprints."""
    return (
        make_fractal_footprint(context, load.src, load.fractals, load.src_stride, 1),
        make_fractal_footprint(context, load.dst, load.fractals, load.dst_stride, 1),
    )
