"""Call records for the cube: operand loads, Mmad, Fixpipe and the unit flag."""

from typing import NamedTuple

from cubesim.kernels.frontends.ascendc.calls.fields import (
    Destination,
    Float32,
    Source,
    decode_float,
)
from cubesim.simulator.instructions import int4, sparse
from cubesim.simulator.instructions.channel_fixpipe import ChannelFixpipe
from cubesim.simulator.instructions.fixpipe import Fixpipe, FixpipeLayout
from cubesim.simulator.instructions.gm_load import Load2dFromGm
from cubesim.simulator.instructions.img2col import Sweep
from cubesim.simulator.instructions.int4 import MmadInt4
from cubesim.simulator.instructions.sparse import MmadWithSparse
from cubesim.simulator.instructions.sync import SetFlag
from cubesim.simulator.machine import NO_TENSOR
from cubesim.simulator.program.builder import Builder, emit_instruction
from cubesim.simulator.program.cube_calls import (
    fixpipe,
    has_narrow_strip,
    load_2d,
    load_2d_with_transpose,
    load_3d,
    mmad,
    split_narrow_strip,
)
from cubesim.simulator.values.atomics import AtomicMode


class LoadFractals(NamedTuple):
    """Load fractals from L1 to L0A or L0B."""

    dst: Destination
    src: Source
    fractal_count: int
    src_stride: int
    dst_stride: int
    transpose: bool

    def emit(self, builder: Builder) -> None:
        load_2d(builder, *self[:])


class LoadFractalsFromGm(NamedTuple):
    """Load fractals from GM to L0A or L0B."""

    dst: Destination
    src: Source
    fractal_count: int
    src_stride: int
    dst_stride: int
    bypasses_l2: bool

    def emit(self, builder: Builder) -> None:
        emit_instruction(builder, Load2dFromGm(*self[:]))


class LoadSquares(NamedTuple):
    """Load transposed squares. Strides count fractals."""

    dst: Destination
    src: Source
    square_count: int
    src_stride: int
    dst_stride: int
    dst_fractal_stride: int
    is_int4: bool

    def emit(self, builder: Builder) -> None:
        if self.is_int4:
            emit_instruction(builder, int4.LoadInt4WithTranspose(*self[:-1]))
        else:
            load_2d_with_transpose(builder, *self[:-1])


class LoadSparseFractals(NamedTuple):
    """Load a sparse b and its indices."""

    dst: Destination
    src: Source
    indices: Source
    fractal_count: int

    def emit(self, builder: Builder) -> None:
        emit_instruction(builder, sparse.LoadWithSparse(*self[:]))


class LoadUnfolded(NamedTuple):
    """Load a tile of an unfolded image."""

    dst: Destination
    src: Source
    height: Sweep
    width: Sweep
    first_pixel: int
    pixel_count: int
    first_column: int
    column_count: int
    transpose: bool
    pad_value: Float32

    def emit(self, builder: Builder) -> None:
        load_3d(
            builder,
            self.dst,
            self.src,
            self.height,
            self.width,
            (self.first_pixel, self.pixel_count),
            (self.first_column, self.column_count),
            self.transpose,
            decode_float(self.pad_value),
        )


class Multiply(NamedTuple):
    """Multiply on the cube. With `init`, c starts from `bias`, or from zero if that is absent."""

    c: Destination
    a: Source
    b: Source
    bias: Source
    m: int
    n: int
    k: int
    init: bool
    k_align: bool
    is_int4: bool
    is_sparse: bool

    def emit(self, builder: Builder) -> None:
        c, a, b, bias, m, n, k, init = self[:8]
        if self.is_int4:
            emit_instruction(builder, MmadInt4(c, a, b, bias, m, n, k, init))
        elif self.is_sparse:
            emit_instruction(builder, MmadWithSparse(c, a, b, m, n, k, init))
        else:
            mmad(builder, c, a, b, m, n, k, init, bias, False, self.k_align)


class WriteResult(NamedTuple):
    """Write a tile from L0C, with at most a cast and ReLU."""

    dst: Destination
    src: Source
    m: int
    n: int
    dst_pitch: int
    layout: int  # a FixpipeLayout
    src_rows: int
    atomic: int
    relu: bool

    def emit(self, builder: Builder) -> None:
        fixpipe(builder, *self[:-1], None, self.relu)  # type: ignore[arg-type]


class WriteQuantizedResult(NamedTuple):
    """Write a tile from L0C, quantized by the words at `scales`, or else by `word`."""

    dst: Destination
    src: Source
    m: int
    n: int
    dst_pitch: int
    layout: int
    src_rows: int
    atomic: int
    relu: bool
    scales: Source
    word: int

    def emit(self, builder: Builder) -> None:
        dst, src, m, n, dst_pitch, layout, src_rows, atomic, relu, scales, word = self
        tile = Fixpipe(dst, src, m, n, src_rows, dst_pitch, layout, atomic)
        if has_narrow_strip(builder, tile):
            pairs, tile = split_narrow_strip(tile)
            emit_instruction(builder, ChannelFixpipe(pairs, scales, word, relu))
            scales += pairs.n if scales else 0
        emit_instruction(builder, ChannelFixpipe(tile, scales, word, relu))


class SetUnitFlag(NamedTuple):
    """Set a flag at the first results of the source pipe's latest instruction."""

    source: int
    target: int
    flag_id: int

    def emit(self, builder: Builder) -> None:
        emit_instruction(builder, SetFlag(*self[:], NO_TENSOR, True))


def generate_header() -> str:
    """Return the codes of the enumerations that these records and those of `copies` hold."""
    constants = (
        f"constexpr int64_t {prefix}_{member.name} = {member.value};"
        for prefix, members in (("LAYOUT", FixpipeLayout), ("ATOMIC", AtomicMode))
        for member in members
    )
    return "\n".join(["namespace cubesim {", *constants, "}"])


CALLS = (
    LoadFractals,
    LoadFractalsFromGm,
    LoadSquares,
    LoadSparseFractals,
    LoadUnfolded,
    Multiply,
    WriteResult,
    WriteQuantizedResult,
    SetUnitFlag,
)
