"""The simulator's remedies, which name the builder's calls, in the terms of Ascend C."""

import re

from cubesim.kernels.frontends.ascendc.bindings import get_pipe_name
from cubesim.simulator.machine import Pipe

_TERMS = {
    "set_flag": "SetFlag",
    "wait_flag": "WaitFlag",
    "cross_core_set_flag": "CrossCoreSetFlag",
    "cross_core_wait_flag": "CrossCoreWaitFlag",
    "sync_all": "SyncAll",
    "flag_id": "event id",
    "src_rows": "srcStride",
    "pipe_barrier(ALL_PIPES)": "PipeBarrier<PIPE_ALL>()",
    "declare the queue with unit_flag=False": "set unitFlag to 0",
    "declare dst as an output": "pass dst as an Output or an InOut",
    "an output must be written in full": (
        "an Output must be written in full, so pass it as an InOut if the kernel accumulates into "
        "it or writes only a part"
    ),
    **{f"pipe_barrier({pipe.name})": f"PipeBarrier<PIPE_{get_pipe_name(pipe)}>()" for pipe in Pipe},
    **{
        f"a flag from {source.name} to {target.name}": (
            f"a flag from {source.name} to {target.name} "
            f"(HardEvent::{get_pipe_name(source)}_{get_pipe_name(target)})"
        )
        for source in Pipe
        for target in Pipe
    },
}


def translate_remedy(text: str) -> str:
    pattern = "|".join(map(re.escape, _TERMS))
    return re.sub(rf"\b(?:{pattern})(?!\w)", lambda match: _TERMS[match[0]], text)
