"""The check that a memory plan fits the chip's memories."""

from cubesim.platforms.support.errors import LimitError, TilingError
from cubesim.simulator.checks.operands import get_alignment_bytes
from cubesim.simulator.machine import GM, MEMORY_COUNT, MEMORY_NAMES
from cubesim.simulator.program.memory_plan import MemoryPlan


def validate_capacity(plan: MemoryPlan) -> None:
    """Raise LimitError if GM overflows, or TilingError if an on-chip memory does."""
    overflows = {
        memory: f"{MEMORY_NAMES[memory]} needs {plan.end_bytes[memory]:,} bytes and has "
        f"{plan.capacity_bytes(memory):,}: "
        + ", ".join(
            f"{name} takes {tensor.size_bytes:,}"
            for name, tensor in zip(plan.names[1:], plan.tensors[1:], strict=True)
            if tensor.memory == memory
        )
        for memory in range(MEMORY_COUNT)
        if plan.end_bytes[memory] > plan.capacity_bytes(memory)
    }
    if GM in overflows:
        raise LimitError(f"{overflows[GM]}; split the problem, or raise the platform's gm_bytes")
    if overflows:
        raise TilingError(
            *(
                f"{message}; use smaller tensors or fewer slots{_suggest_sizes(plan, memory)}"
                for memory, message in overflows.items()
            )
        )


def _suggest_sizes(plan: MemoryPlan, memory: int) -> str:
    """Suggest proportionally smaller sizes that fit, if the tensors are contiguous."""
    named_tensors = zip(plan.names[1:], plan.tensors[1:], strict=True)
    memory_tensors = [(name, tensor) for name, tensor in named_tensors if tensor.memory == memory]
    required_bytes, alignment = plan.end_bytes[memory], get_alignment_bytes(memory)
    sizes = {}
    for name, tensor in memory_tensors:
        aligned_units = (
            tensor.size_bytes * plan.capacity_bytes(memory) // (required_bytes * alignment)
        )
        sizes[name.partition("[")[0]] = aligned_units * alignment // tensor.element_bytes
    if required_bytes != sum(tensor.size_bytes for _, tensor in memory_tensors) or not all(
        sizes.values()
    ):
        return ""
    unit = "bytes" if all(item.element_bytes == 1 for _, item in memory_tensors) else "elements"
    return ", such as " + ", ".join(f"{count:,} {unit} for {name}" for name, count in sizes.items())
