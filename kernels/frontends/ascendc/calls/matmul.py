"""Call records for the Matmul object, which moves its operands as the built-in Matmul does."""

from typing import NamedTuple

from cubesim.kernels.frontends.ascendc.calls.fields import Destination, Slot, Source
from cubesim.kernels.matmul.epilogue import UNUSED_QUEUE
from cubesim.kernels.matmul.operands import MatmulOperand, MatrixChunk, copy_chunk, load_step
from cubesim.simulator.instructions.sync import SetFlag
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.program.builder import Builder, emit_instruction
from cubesim.tiling.matmul.storage import CopyMethod

_NZ, _ND2NZ = int(CopyMethod.NZ), int(CopyMethod.ND2NZ)


class ChunkLayout(NamedTuple):
    """The shape in L1 of `lines` rows of A or columns of B, over `k` elements of K."""

    lines: int
    k: int
    c0: int
    is_b: bool
    k_is_rows: bool
    loads_squares: bool


class CopyMatrixChunk(NamedTuple):
    """Copy a chunk of the matrix at `src` from GM to L1."""

    dst: Destination
    src: Source
    layout: ChunkLayout
    first_line: int
    first_k: int
    pitch: int  # the columns of an ND matrix, or the padded rows of an NZ one
    is_nz: bool

    def emit(self, builder: Builder) -> None:
        layout = self.layout
        operand = _make_operand(layout, self.src, self.pitch, _NZ if self.is_nz else _ND2NZ)
        chunk = MatrixChunk(0, self.first_line, layout.lines, self.first_k, layout.k)
        copy_chunk(builder, operand, self.dst, chunk)


class LoadMatrixStep(NamedTuple):
    """Load a range of K of the chunk at `src` to L0A or L0B."""

    dst: Destination
    src: Source
    layout: ChunkLayout
    first_k: int
    k: int

    def emit(self, builder: Builder) -> None:
        layout = self.layout
        chunk = MatrixChunk(0, 0, layout.lines, 0, layout.k)
        operand = _make_operand(layout, 0, 0, _NZ)
        load_step(builder, operand, self.dst, self.src, chunk, (self.first_k, self.k))


class SetAccumulatorFlag(NamedTuple):
    """Set a flag that is a unit flag if `is_early`, and release `slot` if there is one."""

    source: int
    target: int
    flag_id: int
    slot: Slot
    is_early: bool

    def emit(self, builder: Builder) -> None:
        emit_instruction(builder, SetFlag(*self[:]))


@jitable
def _make_operand(layout: ChunkLayout, address: int, pitch: int, method: int) -> MatmulOperand:
    if layout.c0 < 2:
        raise ValueError("the kernel has overwritten its own call records")
    return MatmulOperand(
        is_b=layout.is_b,
        address=address,
        matrix_elements=0,
        pitch=pitch,
        copy_method=method,
        copy_dtype=0,
        copy_c0=layout.c0,
        k_is_rows=layout.k_is_rows,
        loads_squares=layout.loads_squares,
        c0=layout.c0,
        slots=UNUSED_QUEUE,
        flag_queue=UNUSED_QUEUE,
        step_count=0,
        resident=False,
        prefetched=False,
    )


CALLS = (CopyMatrixChunk, LoadMatrixStep, SetAccumulatorFlag)
