"""The instruction set. Each instruction is a NamedTuple of integer operands, with five methods:

- `get_pipe` returns the pipe that executes it;
- `validate` checks its operands;
- `track` records what it reads, writes and defines, for the hazard checks;
- `cost` sets its duration and counts its traffic;
- `execute` computes its result.

Operands named in `ADDRESS_FIELDS` are addresses. Lengths and pitches count elements.
"""

from cubesim.simulator.instructions.axis import Broadcast, Reduce
from cubesim.simulator.instructions.bias import BiasCopy, MmadBias
from cubesim.simulator.instructions.cast_dequant import CastDequant
from cubesim.simulator.instructions.cast_int4 import CastInt4
from cubesim.simulator.instructions.channel_fixpipe import ChannelFixpipe, ScaleCopy
from cubesim.simulator.instructions.copies import DataCopy
from cubesim.simulator.instructions.cross_core import (
    CrossCoreSetFlag,
    CrossCoreWaitFlag,
    SetGmFlag,
    WaitGmFlag,
)
from cubesim.simulator.instructions.fill import Fill, FillValue
from cubesim.simulator.instructions.fixpipe import Fixpipe
from cubesim.simulator.instructions.fixpipe_quantization import QuantizingFixpipe
from cubesim.simulator.instructions.gather import Gather
from cubesim.simulator.instructions.gather_mask import GatherMask
from cubesim.simulator.instructions.gm_load import Load2dFromGm
from cubesim.simulator.instructions.int4 import LoadInt4WithTranspose, MmadInt4
from cubesim.simulator.instructions.load2d import Load2d
from cubesim.simulator.instructions.load3d import Load3d
from cubesim.simulator.instructions.masked_copy import Copy
from cubesim.simulator.instructions.mmad import Mmad
from cubesim.simulator.instructions.nd2nz import Nd2Nz, StridedNd2Nz
from cubesim.simulator.instructions.padded_copy import DataCopyPad
from cubesim.simulator.instructions.reduction import Reduction
from cubesim.simulator.instructions.scalar_access import ControlCache, ReadScalar, WriteScalar
from cubesim.simulator.instructions.select_loop import SelectLoop
from cubesim.simulator.instructions.sort import MrgSort, Sort32
from cubesim.simulator.instructions.sparse import LoadWithSparse, MmadWithSparse
from cubesim.simulator.instructions.sync import AcquireSlot, PipeBarrier, SetFlag, SyncAll, WaitFlag
from cubesim.simulator.instructions.transposing_loads import Load2dV2, LoadWithTranspose
from cubesim.simulator.instructions.transposition import Transposition
from cubesim.simulator.instructions.ub_copy import UbCopy
from cubesim.simulator.instructions.vector import Vector
from cubesim.simulator.instructions.vector_generation import Brcb, CreateVecIndex
from cubesim.simulator.instructions.vector_repeats import VectorRepeats

# An instruction's opcode is its index here. Opcodes are public, so only append.
Instruction = (
    SetFlag
    | WaitFlag
    | PipeBarrier
    | SyncAll
    | DataCopy
    | Nd2Nz
    | Fill
    | Load2d
    | Load3d
    | Mmad
    | Fixpipe
    | Vector
    | Broadcast
    | Reduce
    | BiasCopy
    | MmadBias
    | CastDequant
    | FillValue
    | QuantizingFixpipe
    | Gather
    | GatherMask
    | Copy
    | StridedNd2Nz
    | DataCopyPad
    | Reduction
    | SelectLoop
    | Sort32
    | MrgSort
    | LoadWithTranspose
    | Load2dV2
    | Transposition
    | UbCopy
    | Brcb
    | CreateVecIndex
    | VectorRepeats
    | CrossCoreSetFlag
    | CrossCoreWaitFlag
    | ScaleCopy
    | ChannelFixpipe
    | Load2dFromGm
    | LoadInt4WithTranspose
    | MmadInt4
    | LoadWithSparse
    | MmadWithSparse
    | ReadScalar
    | WriteScalar
    | AcquireSlot
    | SetGmFlag
    | WaitGmFlag
    | ControlCache
    | CastInt4
)

# The cube kernels' instructions are inlined into the engine's loops. Every other instruction is
# compiled when a program first uses it, and so adds nothing to the cold start of other programs.
INLINED_INSTRUCTIONS = (
    SetFlag,
    WaitFlag,
    PipeBarrier,
    SyncAll,
    DataCopy,
    Nd2Nz,
    Fill,
    Load2d,
    Load3d,
    Mmad,
    Fixpipe,
)

ADDRESS_FIELDS = ("dst", "src", "a", "b", "c", "bias", "mask", "offsets", "indices", "scales")
