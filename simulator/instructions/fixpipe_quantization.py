"""The Fixpipe that scales or rectifies its results, or writes them to L1."""

from typing import NamedTuple

import numpy as np

from cubesim.platforms.dtypes import FRACTAL_LINES
from cubesim.simulator.checks import races
from cubesim.simulator.checks.capabilities import require_supported
from cubesim.simulator.checks.definedness import mark_defined
from cubesim.simulator.checks.gm_log import log_access
from cubesim.simulator.checks.operands import (
    ValidationContext,
    require,
    require_address,
    require_dtype,
    require_range,
)
from cubesim.simulator.checks.state import HazardState
from cubesim.simulator.instructions.copies import get_write_access, require_atomic
from cubesim.simulator.instructions.fixpipe import (
    ND,
    NZ_SPLIT,
    Fixpipe,
    copy_strip,
    get_target,
    require_gm_conversion,
    track_source,
    validate_tile,
)
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.jit.records import view_span
from cubesim.simulator.machine import (
    FIXP,
    FLOAT32,
    FLOAT_DTYPE_MASK,
    GM,
    INT32,
    L0C,
    L1,
    ceil_div,
    get_memory,
    get_tensor,
    round_up,
)
from cubesim.simulator.parameters import get_instruction_id, get_parameters
from cubesim.simulator.timing.state import COMPUTE, ChipState, QueueEntry
from cubesim.simulator.values.quantization import SCALE_MASK, LineQuantization, quantize_lines
from cubesim.simulator.values.storage import (
    Storage,
    get_write_target,
    must_commit_atomics,
    view_lanes,
)

_TO_L1, _TO_L1_ROW_MAJOR, _SCALE = map(
    get_instruction_id, ("Fixpipe:L1", "Fixpipe:L1_row_major", "Fixpipe:scale")
)
_MAGNITUDE_MASK, _MIN_NORMAL_BITS, _INFINITY_BITS = 0x7FFFFFFF, 0x800000, 0x7F800000
_MIN_OFFSET, _MAX_OFFSET = -256, 255
# Into L1, in the manual's tables for both families that have one.
_ELEMENTS_PER_CYCLE, _BYTES_PER_CYCLE = 64, 128


class QuantizingFixpipe(NamedTuple):
    """Apply ReLU, multiply by a scale, and write `tile` to GM or L1.

    An 8-bit result is rounded to nearest even and saturated to 9 bits; then `offset` is added, and
    the sum is saturated to the dtype.
    """

    tile: Fixpipe
    has_scale: bool
    scale_bits: int  # of a float32
    relu: bool
    offset: int

    def get_pipe(self) -> int:
        return FIXP

    def disassemble(self) -> tuple[str, dict[str, object]]:
        name, fields = self.tile.disassemble()
        if self.has_scale:
            fields["scale"] = float(np.int32(self.scale_bits & SCALE_MASK).view(np.float32))
        return name, fields | {"relu": self.relu, "offset": self.offset or False}

    def validate(self, context: ValidationContext) -> None:
        tile = self.tile
        require_address(context, "dst", tile.dst, 1 << GM | 1 << L1)
        validate_tile(tile, context)
        src_dtype, dst = get_tensor(context, tile.src).dtype, get_tensor(context, tile.dst)
        if get_memory(tile.dst) == L1:
            require_supported(
                context, _TO_L1_ROW_MAJOR if tile.layout == ND else _TO_L1, src_dtype, dst.dtype
            )
            require(context, tile.layout != NZ_SPLIT, "layout NZ_SPLIT requires dst in GM")
        else:
            require_gm_conversion(tile, context)
        if self.has_scale:
            require_supported(context, _SCALE, src_dtype, dst.dtype)
            require(context, dst.dtype != INT32, "an int32 dst takes no scale")
            magnitude = self.scale_bits & _MAGNITUDE_MASK
            is_normal = magnitude == 0 or _MIN_NORMAL_BITS <= magnitude < _INFINITY_BITS
            require(context, is_normal, "scale must not be infinite, NaN or subnormal in float32")
        else:
            dtype_mask = FLOAT_DTYPE_MASK if src_dtype == FLOAT32 else 1 << INT32
            require_dtype(context, "dst without scale", tile.dst, dtype_mask)
        require_range(context, "offset", self.offset, _MIN_OFFSET, _MAX_OFFSET)
        require(context, self.offset == 0 or dst.element_bytes == 1, "offset requires an 8-bit dst")
        if tile.atomic:
            require_atomic(context, tile.dst, tile.atomic)

    def track(self, hazards: HazardState) -> None:
        track_source(self.tile, hazards)
        target = get_target(self.tile, hazards)
        if get_memory(self.tile.dst) == GM:
            log_access(hazards, target, get_write_access(self.tile.atomic))
        else:
            races.record_write(hazards, target, False)
            mark_defined(hazards, target)

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        tile = self.tile
        if get_memory(tile.dst) == GM:
            _cost_fixpipe(tile, chip, entry)
            return
        element_bytes = get_tensor(chip, tile.dst).element_bytes
        chip.traffic_bytes[L0C, L1] += tile.m * tile.n * element_bytes
        rate = min(_ELEMENTS_PER_CYCLE, _BYTES_PER_CYCLE // element_bytes)
        entry.action, entry.first_result_cycles = COMPUTE, 1
        entry.cycles = ceil_div(tile.m * round_up(tile.n, FRACTAL_LINES), rate)
        entry.cycles += chip.parameters.load_overhead_cycles

    def execute(self, storage: Storage) -> None:
        tile = self.tile
        target = get_target(tile, storage)
        if get_memory(tile.dst) == GM and not tile.atomic and must_commit_atomics(storage, target):
            return
        dtype = get_tensor(storage, tile.dst).dtype
        output_buffer, pitch_bytes = get_write_target(storage, target, tile.atomic, dtype)
        scratch = view_span(storage.thread_scratch.scratch_bytes)
        for strip in range(ceil_div(tile.n, FRACTAL_LINES)):
            quantization = make_strip_quantization(self, storage, strip)
            quantize_lines(scratch, view_lanes(storage, tile.src), quantization)
            copy_strip(tile, storage, output_buffer, pitch_bytes, strip)


_cost_fixpipe = jitable(Fixpipe.cost)


@jitable
def make_strip_quantization(
    fixpipe: QuantizingFixpipe, storage: Storage, strip: int
) -> LineQuantization:
    tile = fixpipe.tile
    return LineQuantization(
        src_lane=strip * round_up(tile.src_rows, FRACTAL_LINES) * FRACTAL_LINES,
        line_count=tile.m,
        src_dtype=get_tensor(storage, tile.src).dtype,
        dst_dtype=get_tensor(storage, tile.dst).dtype,
        scale_bits=fixpipe.scale_bits & SCALE_MASK,
        relu=fixpipe.relu,
        offset=fixpipe.offset,
        saturates=get_parameters(storage).saturates_on_overflow,
    )
