"""Call records: the NamedTuples that the header writes and whose `emit` runs a builder call.

A record is a header word followed by its fields. Each module lists its records in `CALLS`, and one
that defines `generate_header` also contributes C++.
"""

from cubesim.kernels.frontends.ascendc.calls import (
    convolution,
    copies,
    cube,
    matmul,
    scalar,
    sync,
    vector,
    vector_rearrangement,
    vector_reduction,
)

MODULES = (
    sync,
    scalar,
    copies,
    cube,
    vector,
    vector_rearrangement,
    vector_reduction,
    matmul,
    convolution,
)
# Indexed by opcode.
CALLS: tuple[type, ...] = tuple(cls for module in MODULES for cls in module.CALLS)
