"""Call records of the vector instructions that move or generate elements within UB."""

from typing import NamedTuple

from cubesim.kernels.frontends.ascendc.calls.fields import Destination, Source
from cubesim.simulator.instructions.transposition import AddressList, Transposition
from cubesim.simulator.instructions.vector_generation import CreateVecIndex
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.machine import Address, get_element_offset, get_tensor
from cubesim.simulator.program.builder import Builder, emit_instruction
from cubesim.simulator.program.rearrangement_calls import (
    brcb,
    copy,
    gather,
    gather_mask,
    gatherb,
    transpose,
)
from cubesim.simulator.repeats import Repeats, Strides


class VectorCopy(NamedTuple):
    dst: Destination
    src: Source
    repeats: Repeats

    def emit(self, builder: Builder) -> None:
        copy(builder, self.dst, self.src, self.repeats)


class VectorBrcb(NamedTuple):
    dst: Destination
    src: Source
    repeat_count: int
    dst_strides: Strides

    def emit(self, builder: Builder) -> None:
        brcb(builder, self.dst, self.src, self.repeat_count, self.dst_strides)


class VectorCreateIndex(NamedTuple):
    dst: Destination
    scalar_bits: int
    repeats: Repeats

    def emit(self, builder: Builder) -> None:
        layout = self.repeats.mask, self.repeats.repeat_count, self.repeats.dst_strides
        emit_instruction(builder, CreateVecIndex(self.dst, self.scalar_bits, *layout))


class VectorGather(NamedTuple):
    dst: Destination
    src: Source
    offsets: Source
    src_base_bytes: int
    src_count: int
    repeats: Repeats

    def emit(self, builder: Builder) -> None:
        operands = self.dst, self.src, self.offsets
        src_count = _clamp_count(builder, self.src, self.src_count)
        gather(builder, *operands, self.repeats, self.src_base_bytes, src_count)


class VectorGatherBlocks(NamedTuple):
    dst: Destination
    src: Source
    offsets: Source
    src_count: int
    repeat_count: int
    dst_strides: Strides

    def emit(self, builder: Builder) -> None:
        operands = self.dst, self.src, self.offsets
        src_count = _clamp_count(builder, self.src, self.src_count)
        gatherb(builder, *operands, self.repeat_count, self.dst_strides, src_count)


class VectorGatherMask(NamedTuple):
    """GatherMask with `pattern_tensor` or, if that is absent, with the built-in `pattern`."""

    dst: Destination
    src: Source
    pattern_tensor: Source
    pattern: int
    element_count: int
    repeat_count: int
    src_strides: Strides
    pattern_stride: int
    kept_count: int

    def emit(self, builder: Builder) -> None:
        pattern = self.pattern_tensor or self.pattern
        layout = self.element_count, self.repeat_count, self.src_strides, self.pattern_stride
        gather_mask(builder, self.dst, self.src, pattern, *layout, self.kept_count)


class VectorTranspose(NamedTuple):
    dst: Destination
    src: Source

    def emit(self, builder: Builder) -> None:
        transpose(builder, self.dst, self.src)


class DestinationList(NamedTuple):
    block0: Destination
    block1: Destination
    block2: Destination
    block3: Destination
    block4: Destination
    block5: Destination
    block6: Destination
    block7: Destination
    block8: Destination
    block9: Destination
    block10: Destination
    block11: Destination
    block12: Destination
    block13: Destination
    block14: Destination
    block15: Destination


class SourceList(NamedTuple):
    block0: Source
    block1: Source
    block2: Source
    block3: Source
    block4: Source
    block5: Source
    block6: Source
    block7: Source
    block8: Source
    block9: Source
    block10: Source
    block11: Source
    block12: Source
    block13: Source
    block14: Source
    block15: Source


class VectorTransDataTo5HD(NamedTuple):
    dst: DestinationList
    src: SourceList
    repeat_count: int
    dst_stride: int
    src_stride: int
    dst_high_half: bool
    src_high_half: bool

    def emit(self, builder: Builder) -> None:
        lists = AddressList(*self.dst[:]), AddressList(*self.src[:])
        repeats = self.repeat_count, self.dst_stride, self.src_stride
        halves = self.dst_high_half, self.src_high_half
        emit_instruction(builder, Transposition(False, *lists, *repeats, *halves))


@jitable
def _clamp_count(builder: Builder, address: Address, count: int) -> int:
    """Limit the size of a LocalTensor, which may be declared larger than its buffer."""
    tensor = get_tensor(builder, address)
    capacity = tensor.size_bytes // max(tensor.element_bytes, 1) - get_element_offset(address)
    return max(min(count, capacity), 0)


CALLS = (
    VectorCopy,
    VectorBrcb,
    VectorCreateIndex,
    VectorGather,
    VectorGatherBlocks,
    VectorGatherMask,
    VectorTranspose,
    VectorTransDataTo5HD,
)
