"""The binary formats that the header and the front end share. `bindings` writes them as C++."""

import sys
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

NPU_ARCH = 2201

# A record's header word, from bit 0: opcode, source location.
OPCODE_BITS = 8
# An operand word, from bit 0: biased byte offset, dtype code, memory, buffer index.
OFFSET_BITS, DTYPE_BITS, MEMORY_BITS, BUFFER_BITS = 42, 4, 3, 14
OFFSET_BIAS = 1 << (OFFSET_BITS - 1)
DTYPE_SHIFT = OFFSET_BITS
MEMORY_SHIFT = DTYPE_SHIFT + DTYPE_BITS
BUFFER_SHIFT = MEMORY_SHIFT + MEMORY_BITS
# The buffer indices below this are GM tensors. On-chip offsets count from the memory's start.
MAX_GM_TENSORS = 128
MAX_BUFFERS = 1 << BUFFER_BITS

# The user's code is compiled as one file that starts at this line, so a line number alone is a
# location, and tells that code from the header's.
FIRST_USER_LINE = 1_000_000
READ_BLOCK_BYTES = 4096  # the unit in which the kernel's process fetches data for scalar reads
CHUNK_WORDS = 1 << 15  # the capacity of a core's record buffer
# The vector registers that hold computed data are a buffer just past the end of UB. Most of it is
# for the temporaries of high-level calls that need more space here than on the chip.
REGISTER_FILE_BYTES = 256 * 1024
REGISTER_FILE = -2  # the `producer` of its Declaration


class TensorAccess(IntEnum):
    """How the kernel's process treats scalar reads of a GM tensor."""

    WRITABLE = 0  # fetched again after any other instruction
    READ_ONLY = 1  # fetched once
    CONSTANT = 2  # fetched once, and no instruction is recorded
    UNCACHED = 3  # fetched for every read


class Launch(NamedTuple):
    """The constants of one core."""

    core_index: int
    block_index: int
    block_count: int
    sub_block_index: int
    sub_block_count: int
    cube_core_count: int
    vector_core_count: int
    region_shift: int  # log2 of the host address range of UB and of each GM tensor
    gm_tensor_count: int
    system_workspace: int  # its GM tensor index, or -1


class Declaration(NamedTuple):
    """An on-chip buffer, or the slots of a queue, which take consecutive buffer indices."""

    memory: int
    start_byte: int
    size_bytes: int  # of one slot
    slot_count: int  # 0 unless this is a queue
    producer: int
    consumer: int
    location: int

    @property
    def end_byte(self) -> int:
        return self.start_byte + self.size_bytes * max(self.slot_count, 1)


class RoundRequest(NamedTuple):
    """A participant's next round of synchronization through a workspace; see cross_core_gm.h."""

    workspace: int  # an operand word
    participant: int
    flag_count: int


class DumpRequest(NamedTuple):
    """A call of DumpTensor."""

    operand: int
    label: int
    element_count: int


class MatmulEnvelope(NamedTuple):
    """What accompanies a vector core's command to the Matmul object on its cube core."""

    sub_block_index: int
    wait_count: int  # the cross-core waits that the vector core has passed
    reply_count: int
    location: int
    flag_id: int  # of the flag in GM that announces the command; the replies have the next ids


class ConvolutionRequest(NamedTuple):
    """What precedes the tiling struct that a convolution object's Init sends."""

    is_wgrad: int
    dtype: int


class ConvolutionReply(NamedTuple):
    """The plan that was made from such a struct."""

    plan_index: int
    l1_bytes: int
    group_m_tiles: int  # tiles that share a chunk in L1
    group_n_tiles: int
    flag_count: int


def iterate_field_types(cls: type) -> Iterator[object]:
    """Yield the annotation of each word of a record, with nested tuples flattened."""
    for annotation in cls.__annotations__.values():
        if isinstance(annotation, type) and issubclass(annotation, tuple):
            yield from iterate_field_types(annotation)
        else:
            yield annotation


def decode_operand(data: bytes) -> tuple[int, int]:
    """Return the buffer index and the byte offset of an operand word."""
    word = int.from_bytes(data, sys.byteorder)
    return word >> BUFFER_SHIFT, word % (1 << OFFSET_BITS) - OFFSET_BIAS
