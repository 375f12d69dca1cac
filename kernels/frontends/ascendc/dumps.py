"""The text that DumpTensor prints."""

import sys

import numpy as np

from cubesim.kernels.frontends.ascendc import protocol
from cubesim.kernels.frontends.ascendc.live_values import LiveValues
from cubesim.platforms.dtypes import DTYPES
from cubesim.simulator.machine import DTYPE_NAMES, GM, L1, MEMORY_NAMES, UB


def format_dump(values: LiveValues, core: int, request: protocol.DumpRequest) -> str:
    """Return a heading, and the elements that lie within the tensor or memory."""
    word, label, count = request
    index, offset = protocol.decode_operand(word.to_bytes(8, sys.byteorder))
    memory = (word >> protocol.MEMORY_SHIFT) % (1 << protocol.MEMORY_BITS)
    dtype = DTYPE_NAMES[(word >> protocol.DTYPE_SHIFT) % (1 << protocol.DTYPE_BITS)]
    heading = (
        f"DumpTensor: core={core}, desc={label}, addr={offset}, data_type={dtype}, "
        f"position={MEMORY_NAMES[memory]}, dump_size={count}"
    )
    if memory not in (GM, L1, UB) or memory not in values.get_memories(core):
        return f"{heading}\n(only this core's L1 and UB, and GM, can be printed)\n"
    if missing_names := values.find_missing_inputs(core, index):
        return f"{heading}\n(unknown without the inputs {', '.join(missing_names)})\n"
    data = values.get_bytes(core, index, memory)[offset:] if offset >= 0 else np.empty(0, np.uint8)
    count = min(count, len(data) // DTYPES[dtype].itemsize)
    return f"{heading}\n{np.frombuffer(data, DTYPES[dtype], count).tolist()}\n"
