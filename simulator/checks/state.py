"""Records of the hazard checks."""

from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.jit.records import Array, Index, Span, make_array_field
from cubesim.simulator.machine import (
    FLAG_COUNT,
    MAX_TENSORS,
    MEMORY_COUNT,
    PIPE_COUNT,
    TensorDescriptor,
)
from cubesim.simulator.parameters import PlatformParameters

TRACKED_L0C_FRACTALS = 256  # the largest L0C of any chip

# Fault codes.
NO_FAULT, READ_AFTER_WRITE, WRITE_AFTER_READ, WRITE_AFTER_WRITE, UNDEFINED, SET_TWICE = range(6)
LIVE_SCRATCH = 14  # defined data in the part of UB that Select overwrites
PARTIAL_DRAIN = 15  # a slot with the unit flag is released before Fixpipe has read all of it
WRONG_ROW_PITCH = 16  # a Fixpipe's differs from that of the Mmad which produced its source
WRONG_L0_DTYPE = 20  # data in L0 is read with a dtype other than the one it was written with
# GM access modes.
READ, WRITE, ATOMIC_ADD, ATOMIC_MAX, ATOMIC_MIN = range(5)


class AccumulatorFractal:
    """The Mmad that last wrote a fractal of L0C."""

    instruction: int
    pitch_rows: int  # from this strip of its tile to the next, or 0 in the last strip


class Fault:
    """The first fault detected on a core."""

    code: int
    instruction: int
    earlier_instruction: int  # 0 if the fault involves only one instruction
    tensor: int


class PipeAccesses:
    """One pipe's reads or writes of a ShadowCell that may be in flight. See races.py for extents.

    The latest instruction is separate from the earlier ones, so that it cannot race with itself.
    """

    instruction: int
    extent: int
    earlier_instruction: int  # the last of the earlier ones, or 0
    earlier_extent: int


class ShadowCell:
    """The instruction numbers of the latest accesses to a range of on-chip memory."""

    writes: PipeAccesses
    write_pipe: Index
    dtype_bit: Index  # L0 in exact mode: 1 << the dtype that was written, or 0 for any dtype
    reads: Array = make_array_field(int, PIPE_COUNT)
    vector_reads: PipeAccesses


class Region:
    """A part of a tensor that has its own ShadowCell in fast mode; see regions.py."""

    start_key: int
    end_key: int  # of the accesses so far
    instruction: int  # the latest that accessed it
    cell: int


class AccumulatorDrain:
    """The prefixes of an L0C slot that Mmad wrote, and that Fixpipe has read since."""

    written_bytes: int
    drained_bytes: int


class InterleavedWrites:
    """Consecutive instructions that wrote adjacent parts of the same strided blocks."""

    next_instruction: int  # the number that can continue them, or 0
    tensor: int
    pitch_bytes: int
    start_byte: int  # of the parts of the first block
    end_byte: int


class FlagState:
    """The latest SetFlag of a flag, and the vector clock that it carries."""

    set_by: int  # number of the unconsumed SetFlag, or 0
    vector_clock: Array = make_array_field(int, PIPE_COUNT)


class GmAccess:
    """One or more accesses by a core to a writable GM tensor, as a strided range."""

    tensor: int
    mode: int  # READ, WRITE or an atomic mode
    core: int
    pipe: int
    phase: int  # number of SyncAll barriers passed, or -1 for the host's initial writes
    first_instruction: int
    last_instruction: int
    start_byte: int
    block_bytes: int
    blocks: int
    pitch_bytes: int
    repeat_count: int  # repetitions of the strided range
    repeat_pitch_bytes: int
    # Only with cross-core flags; see cross_core_log.py.
    clock_index: int  # of the clock that orders other cores' instructions before this access, or 0
    checked_rank: int  # the 1-based position among accesses known to be free of races, or 0
    vector_clock: Array = make_array_field(int, PIPE_COUNT)


class HazardState:
    """The checker's state for one core. Instructions are numbered from 1 in program order.

    `vector_clocks[p, q]` is the last instruction of pipe q that happens before the next instruction
    of pipe p. Only flags and barriers advance it, so it is independent of timing. A read by
    SCALAR needs neither: it happens before every later instruction.
    """

    tensors: Span[TensorDescriptor]
    parameters: Span[PlatformParameters]
    core: int
    instruction: int
    pipe: Index
    phase: int
    fault: Fault
    vector_clocks: Array = make_array_field(int, PIPE_COUNT, PIPE_COUNT)
    flags: Array = make_array_field(FlagState, FLAG_COUNT)

    # The fast mode uses one cell per tensor and merges GM accesses. It has no false negatives but
    # can have false positives, so its faults are confirmed in exact mode.
    is_exact: bool
    cells: Span[ShadowCell]
    first_cell: Array = make_array_field(int, MEMORY_COUNT)
    interleaved_writes: InterleavedWrites
    has_regions: Array = make_array_field(bool, MAX_TENSORS)  # in fast mode only
    regions: Span[Region]  # in ascending order
    region_count: int
    # Writes that race in a carved tensor are reported at its first read, if there ever is one.
    is_unread: Array = make_array_field(bool, MAX_TENSORS)
    deferred_faults: Array = make_array_field(Fault, MAX_TENSORS)

    checks_drains: bool
    drains: Array = make_array_field(AccumulatorDrain, MAX_TENSORS)

    has_persistent_buffers: bool  # see MemoryPlan
    is_workspace: Array = make_array_field(bool, MAX_TENSORS)
    defined: Span[int]
    defined_prefix: Array = make_array_field(int, MAX_TENSORS)
    last_accumulator: int  # the latest Mmad's accumulator, until a slot of L0C is released
    last_accumulator_shape: int
    accumulator_fractals: Array = make_array_field(AccumulatorFractal, TRACKED_L0C_FRACTALS)
    l0_dtype_masks: Array = make_array_field(int, MEMORY_COUNT)  # the dtypes written so far
    first_defined_bit: Array = make_array_field(int, MEMORY_COUNT)

    gm_accesses: Span[GmAccess]
    gm_access_count: int


@jitable
def record_fault(state: HazardState, code: int, tensor: int, earlier_instruction: int) -> None:
    """Record a fault at the current instruction, unless an earlier fault is recorded."""
    fault = state.fault
    if fault.code == NO_FAULT:
        fault.code = code
        fault.instruction = state.instruction
        fault.tensor = tensor
        fault.earlier_instruction = earlier_instruction
