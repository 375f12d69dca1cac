"""Builder calls for the cube: operand loads, Mmad and Fixpipe."""

import numpy as np

from cubesim.platforms.dtypes import FRACTAL_LINES
from cubesim.simulator.instructions.bias import BiasCopy, MmadBias
from cubesim.simulator.instructions.fixpipe import NZ, Fixpipe, FixpipeLayout
from cubesim.simulator.instructions.fixpipe_quantization import QuantizingFixpipe
from cubesim.simulator.instructions.img2col import Sweep
from cubesim.simulator.instructions.load2d import Load2d
from cubesim.simulator.instructions.load3d import Load3d
from cubesim.simulator.instructions.mmad import Mmad
from cubesim.simulator.instructions.transposing_loads import Load2dV2, LoadWithTranspose
from cubesim.simulator.integers import widen_integer
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.machine import (
    L1,
    Address,
    get_memory,
    get_tensor,
    round_up,
)
from cubesim.simulator.program.builder import (
    Builder,
    emit_instruction,
    get_operand_or_default,
)
from cubesim.simulator.values.atomics import AtomicMode

__all__ = [
    "copy_bias",
    "fixpipe",
    "load_2d",
    "load_2d_v2",
    "load_2d_with_transpose",
    "load_3d",
    "mmad",
    "plain_sweep",
]


@jitable
def load_2d(
    builder: Builder,
    dst: Address,
    src: Address,
    fractals: int,
    src_stride: int = 1,
    dst_stride: int = 1,
    transpose: bool = False,
) -> None:
    """Load fractals from L1 to L0A or L0B.

    Args:
        builder: The builder that the kernel body received.
        dst: Address in L0A or L0B.
        src: Address in L1.
        fractals: Number of fractals; 0 does nothing.
        src_stride: Source stride, in fractals.
        dst_stride: Destination stride, in fractals.
        transpose: Transpose each fractal. Requires a 16-bit dtype.
    """
    if fractals != 0:
        emit_instruction(builder, Load2d(dst, src, fractals, src_stride, dst_stride, transpose))


@jitable
def load_2d_with_transpose(
    builder: Builder,
    dst: Address,
    src: Address,
    squares: int,
    src_stride: int,
    dst_stride: int,
    dst_fractal_stride: int = 1,
    src_fractal_stride: int = 1,
) -> None:
    """Load squares from L1 to L0A or L0B, so that their rows become k (LoadDataWithTranspose).

    A square is one fractal of a 16-bit dtype. For int8 it is 32 by 32: two fractals of 16 rows,
    which become two of 16 lines. For float32 it is 16 by 16: two fractals of 8 columns, which
    become two of 8 k. All strides count fractals, from start to start.

    Args:
        builder: The builder that the kernel body received.
        dst: Address in L0A or L0B.
        src: Address in L1.
        squares: Number of squares; 0 does nothing.
        src_stride: Source stride between squares. On chips without `load_2d_v2`, it is a multiple
            of a square's fractal count.
        dst_stride: Destination stride between squares.
        dst_fractal_stride: Destination stride between the two fractals of a square.
        src_fractal_stride: Source stride between them. It is 1 on chips without `load_2d_v2`.
    """
    if squares != 0:
        strides = src_stride, dst_stride, dst_fractal_stride, src_fractal_stride
        emit_instruction(builder, LoadWithTranspose(dst, src, squares, *strides))


@jitable
def load_2d_v2(
    builder: Builder,
    dst: Address,
    src: Address,
    m_step: int,
    k_step: int,
    src_stride: int,
    dst_stride: int,
    transpose: bool = False,
) -> None:
    """Load a rectangle of an Nz matrix from L1 to L0A or L0B, on chips whose L0A holds Nz.

    Args:
        builder: The builder that the kernel body received.
        dst: Address in L0A or L0B.
        src: Address of the rectangle's first fractal in L1.
        m_step: Number of fractals along the source's rows; 0 does nothing.
        k_step: Number of source strips; 0 does nothing.
        src_stride: Fractals between the starts of source strips.
        dst_stride: Fractals between the starts of destination strips, which follow k.
        transpose: Map the source's rows to k. It requires an even `m_step` for int8, and an even
            `k_step` for float32.
    """
    if m_step != 0 and k_step != 0:
        emit_instruction(
            builder, Load2dV2(dst, src, m_step, k_step, src_stride, dst_stride, transpose)
        )


@jitable
def load_3d(
    builder: Builder,
    dst: Address,
    src: Address,
    height: Sweep,
    width: Sweep,
    pixels: tuple[int, int],
    columns: tuple[int, int],
    transpose: bool = False,
    pad_value: float = 0.0,
    dst_stride: int = 0,
) -> None:
    """Unfold an image in L1 (img2col) and load a tile of the resulting matrix.

    Args:
        builder: The builder that the kernel body received.
        dst: Address in L0A or L0B.
        src: Address of the image in L1, stored as [channel block][row][column][c0].
        height: The sliding window along the image height.
        width: The sliding window along the image width.
        pixels: (first, count) of the matrix rows, one per filter position.
        columns: (first, count) of the matrix columns, both multiples of c0.
        transpose: Map pixels to k instead of m in L0A. In L0B they always map to k.
        pad_value: The value of the padding, rounded to the dtype of `src`.
        dst_stride: Fractals between the starts of strips along k; 0 packs them. Only chips whose
            L0A holds Nz have it.
    """
    if pixels[1] != 0 and columns[1] != 0:
        pad_bits = _encode_float32(pad_value)
        load = Load3d(dst, src, height, width, *pixels, *columns, transpose, pad_bits, dst_stride)
        emit_instruction(builder, load)


@jitable
def _encode_float32(value: float) -> int:
    return int(np.float32(float(value)).view(np.int32))


@jitable
def plain_sweep(length: int) -> Sweep:
    """Create a one-tap Sweep, with which `load_3d` loads a matrix without unfolding.

    Args:
        length: Extent of the axis.

    Returns:
        A Sweep with stride 1 and no padding.
    """
    return Sweep(length, 1, 1, 1, 0, 0)


@jitable
def copy_bias(
    builder: Builder,
    dst: Address,
    src: Address,
    block_elements: int,
    blocks: int = 1,
    src_pitch: int = 0,
    dst_pitch: int = 0,
) -> None:
    """Copy a bias from L1 to the bias table on MTE1. A 16-bit float is widened to float32.

    Args:
        builder: The builder that the kernel body received.
        dst: Address in the bias table, on a 64-byte boundary.
        src: Address in L1.
        block_elements: Elements per block, which cover a multiple of 64 bytes of `src`.
        blocks: Number of blocks.
        src_pitch: Elements between block starts in `src`; 0 means `block_elements`.
        dst_pitch: Elements between block starts in `dst`; 0 means `block_elements`.
    """
    if block_elements != 0 and blocks != 0:
        pitches = (
            get_operand_or_default(src_pitch, block_elements),
            get_operand_or_default(dst_pitch, block_elements),
        )
        emit_instruction(builder, BiasCopy(dst, src, block_elements, blocks, *pitches))


@jitable
def mmad(
    builder: Builder,
    c: Address,
    a: Address,
    b: Address,
    m: int,
    n: int,
    k: int,
    init: bool,
    bias: Address = 0,
    disable_gemv: bool = False,
    k_align: bool = False,
) -> None:
    """Compute c += a @ b on the cube. It does nothing if `m`, `n` or `k` is 0.

    Args:
        builder: The builder that the kernel body received.
        c: Address of the accumulator in L0C.
        a: Address of the m by k matrix in L0A. With m = 1 it is `k` consecutive elements (GEMV).
        b: Address of the k by n matrix in L0B.
        m: Rows of `c`.
        n: Columns of `c`.
        k: Length of the reduction.
        init: Overwrite `c` instead of accumulating.
        bias: Address of `n` elements in the bias table. With `init`, every row of `c` starts from
            them instead of from zero.
        disable_gemv: Read `a` as fractals even if m = 1. Only some chips can.
        k_align: Whether a float32 `a` has its k padded to 16, as a transposing load leaves it.
    """
    if m == 0 or n == 0 or k == 0:
        return
    if bias and init:
        emit_instruction(builder, MmadBias(c, a, b, bias, m, n, k, disable_gemv, k_align))
    else:
        emit_instruction(builder, Mmad(c, a, b, m, n, k, init, disable_gemv, k_align))


@jitable
def fixpipe(
    builder: Builder,
    dst: Address,
    src: Address,
    m: int,
    n: int,
    dst_pitch: int,
    layout: FixpipeLayout = NZ,
    src_rows: int = 0,
    atomic: bool | AtomicMode = False,
    scale: float | None = None,
    relu: bool = False,
    offset: int = 0,
) -> None:
    """Write a tile from L0C to GM or L1, rounded to the dtype of `dst`.

    Args:
        builder: The builder that the kernel body received.
        dst: Address in GM or L1. For NZ and NZ_SPLIT it is on a 32-byte boundary.
        src: Address of any row of the tile in L0C.
        m: Number of rows.
        n: Number of columns.
        dst_pitch: Elements between strip starts (NZ, NZ_SPLIT) or row starts (ND).
        layout: Layout of the result.
        src_rows: The `m` of the Mmad that produced the tile; 0 means `m`.
        atomic: How to combine the tile with `dst`. True means `AtomicMode.ADD`.
        scale: A factor, of which the chip reads 10 mantissa bits. It is required for an 8-bit
            `dst`, and for a float `dst` from int32.
        relu: Replace negative accumulators with zero.
        offset: An integer in [-256, 255] to add to an 8-bit result after rounding.
    """
    if m == 0 or n == 0:
        return
    src_rows = get_operand_or_default(src_rows, m)
    if scale is None and not relu and offset == 0 and get_memory(widen_integer(dst)) != L1:
        emit_instruction(builder, Fixpipe(dst, src, m, n, src_rows, dst_pitch, layout, atomic))
        return
    options = scale is not None, _encode_float32(1.0 if scale is None else scale), relu, offset
    dst, src, n, dst_pitch = (
        widen_integer(dst),
        widen_integer(src),
        widen_integer(n),
        widen_integer(dst_pitch),
    )
    tile = Fixpipe(dst, src, m, n, src_rows, dst_pitch, layout, atomic)
    if has_narrow_strip(builder, tile):
        pairs, strip = split_narrow_strip(tile)
        emit_instruction(builder, QuantizingFixpipe(pairs, *options))
        emit_instruction(builder, QuantizingFixpipe(strip, *options))
    else:
        emit_instruction(builder, QuantizingFixpipe(tile, *options))


@jitable
def has_narrow_strip(builder: Builder, tile: Fixpipe) -> bool:
    """Return whether an 8-bit NZ result has merged pairs of strips, and then one unmerged strip."""
    is_merged = tile.layout == NZ and get_tensor(builder, tile.dst).element_bytes == 1
    return is_merged and tile.n > FRACTAL_LINES and tile.n % (2 * FRACTAL_LINES) == FRACTAL_LINES


@jitable
def split_narrow_strip(tile: Fixpipe) -> tuple[Fixpipe, Fixpipe]:
    """Split `tile` into its pairs of strips and its last strip."""
    dst, src, m, n, src_rows, dst_pitch, layout, atomic = tile
    n -= FRACTAL_LINES
    last_dst = dst + n // (2 * FRACTAL_LINES) * dst_pitch
    last_src = src + n * round_up(src_rows, FRACTAL_LINES)
    return (
        Fixpipe(dst, src, m, n, src_rows, dst_pitch, layout, atomic),
        Fixpipe(last_dst, last_src, m, FRACTAL_LINES, src_rows, dst_pitch, layout, atomic),
    )
