"""The memory plan for the buffers that a kernel's cores declared while they ran.

Buffers that overlap on one core become one tensor, since on-chip memory is untyped bytes. Queue
slots stay separate. Cores may declare different buffers, so each has its own table.
"""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from cubesim.kernels.frontends.ascendc.protocol import MAX_GM_TENSORS, REGISTER_FILE, Declaration
from cubesim.platforms.support.integer_math import round_up
from cubesim.simulator.checks.operands import get_alignment_bytes
from cubesim.simulator.jit.records import Array, allocate_records
from cubesim.simulator.machine import (
    FB,
    MAX_TENSORS,
    MEMORY_COUNT,
    MEMORY_NAMES,
    UB,
    get_tensor_id,
)
from cubesim.simulator.program.memory_plan import MemoryPlan
from cubesim.simulator.program.queues import DYNAMIC_FLAG_ID, Queue

MAX_ALIAS_GROUPS = 256
PLACED_BY_HAND = -1  # the `producer` of a buffer whose address the kernel chose
_NAME_PATTERNS = (
    r"InitBuffer\s*\(\s*(?:this\s*->)?\s*([\w.]+)",
    r"(\w+)\s*(?:\[[^\]]*\]\s*)*=(?!=)",
    r"LocalTensor\s*<.*?>\s*(\w+)\s*[({]",
)


class BufferEntry:
    """What the decoder needs to know about a buffer index."""

    tensor: int
    start_byte: int  # of the tensor, in the units of an operand's offset
    slot: int  # the tensor id if it is a queue slot, and otherwise 0
    alias_group: int  # equal for buffers that share bytes


class Buffer(NamedTuple):
    """A declaration, with its name and the buffer index of its first slot."""

    declaration: Declaration
    name: str
    index_range: range
    padding_bytes: int = 0  # accessible after the declared size


def name_buffer(declaration: Declaration, source_lines: Sequence[str], ordinal: int) -> str:
    """Return the variable of a core's declaration number `ordinal` from one line of source."""
    location = declaration.location
    statement_start = re.split(r"[;{}]", " ".join(source_lines[max(location - 2, 0) : location]))[
        -1
    ]
    statement_end = (
        "" if ";" in source_lines[location] else "".join(source_lines[location + 1 :][:1])
    )
    for pattern in _NAME_PATTERNS:
        if names := re.findall(pattern, statement_start + source_lines[location] + statement_end):
            return str(names[ordinal % len(names)])
    return f"bytes_{declaration.start_byte}"


def _group_overlaps(buffers: Sequence[Buffer]) -> list[list[Buffer]]:
    groups: list[list[Buffer]] = []
    end = (-1, 0)
    for buffer in sorted(buffers):
        memory, start_byte = buffer.declaration[:2]
        if (memory, start_byte) >= end:
            groups.append([])
        groups[-1].append(buffer)
        end = max(end, (memory, buffer.declaration.end_byte))
    return groups


def make_buffer_table(buffers: Sequence[Buffer], gm_tensor_ids: Sequence[int]) -> Array:
    """Return a core's BufferEntry records, with only the GM tensors and alias groups filled in."""
    length = max((buffer.index_range.stop for buffer in buffers), default=MAX_GM_TENSORS)
    table = allocate_records(BufferEntry, length)
    table["tensor"][: len(gm_tensor_ids)] = gm_tensor_ids
    table["alias_group"][:MAX_GM_TENSORS] = range(MAX_GM_TENSORS)
    alias_groups, next_group = table["alias_group"], 0
    for group in _group_overlaps(buffers):
        for buffer in group:
            for offset, index in enumerate(buffer.index_range):
                number = next_group + offset * (len(group) == 1)
                alias_groups[index] = MAX_GM_TENSORS + number % (MAX_ALIAS_GROUPS - MAX_GM_TENSORS)
        next_group += len(group[0].index_range)
    return table


def declare_buffers(
    plan: MemoryPlan, core_buffers: Sequence[tuple[Buffer, ...]], gm_tensor_ids: Sequence[int]
) -> list[Array]:
    """Declare the cores' buffers in `plan`, and return each core's table of BufferEntry."""
    merged = {buffers: _merge_buffers(plan, buffers, False) for buffers in core_buffers}
    distinct = {_get_key(buffer): buffer for groups in merged.values() for buffer, _ in groups}
    if len(plan.tensors) + sum(len(item.index_range) for item in distinct.values()) > MAX_TENSORS:
        whole_memories = _merge_buffers(plan, sum(merged, ()), True)
        merged = dict.fromkeys(merged, whole_memories)
    first_ids: dict[object, int] = {}
    tables: dict[tuple[Buffer, ...], Array] = {}
    tensor_ids: dict[tuple[Buffer, ...], list[int]] = {}
    for buffers, groups in merged.items():
        tables[buffers], tensor_ids[buffers] = make_buffer_table(buffers, gm_tensor_ids), []
        for buffer, members in groups:
            if (key := _get_key(buffer)) not in first_ids:
                first_ids[key] = _declare_buffer(plan, buffer)
            ids = range(first_ids[key], first_ids[key] + len(buffer.index_range))
            tensor_ids[buffers] += ids
            for member in set(members) & set(buffers):
                entries = tables[buffers][member.index_range.start : member.index_range.stop]
                entries["tensor"] = ids
                entries["start_byte"] = [plan.tensors[tensor_id].start_byte for tensor_id in ids]
                entries["slot"] = ids if _is_queue(buffer) else 0
    plan.core_tensor_ids = [tuple(tensor_ids[buffers]) for buffers in core_buffers]
    return [tables[buffers] for buffers in core_buffers]


def _get_key(buffer: Buffer) -> object:
    is_register_file = buffer.declaration.producer == REGISTER_FILE
    return buffer.declaration[:-1], is_register_file or buffer.name, buffer.padding_bytes


def _is_queue(buffer: Buffer) -> bool:
    """Return whether flags guard the buffer's slots, so that they have an occupancy."""
    return buffer.declaration.slot_count > 0 and len({*buffer.declaration[4:6]}) == 2


def _merge_buffers(
    plan: MemoryPlan, buffers: Sequence[Buffer], merges_all: bool
) -> list[tuple[Buffer, list[Buffer]]]:
    """Return the buffers to declare, each with the kernel's buffers that it stands for."""
    if merges_all:
        registers = {buffer for buffer in buffers if buffer.declaration.producer == REGISTER_FILE}
        by_memory = groupby(sorted({*buffers} - registers), lambda item: item.declaration.memory)
        unions = [(_make_union(plan, group := list(items)), group) for _, items in by_memory]
        return unions + [(buffer, [buffer]) for buffer in sorted(registers)]
    queues = [(buffer, [buffer]) for buffer in buffers if buffer.declaration.slot_count]
    groups = _group_overlaps([buffer for buffer in buffers if not buffer.declaration.slot_count])
    merged = [*queues, *((_make_union(plan, group), group) for group in groups)]
    return sorted((_pad_buffer(plan, buffer, group, buffers), group) for buffer, group in merged)


def _pad_buffer(
    plan: MemoryPlan, buffer: Buffer, members: Sequence[Buffer], buffers: Sequence[Buffer]
) -> Buffer:
    """Let a cube tensor that is placed by hand overflow into the unused bytes after it.

    The chip never reads its size, and kernels omit the fractals that only hold padding.
    """
    memory, end_byte = buffer.declaration.memory, buffer.declaration.end_byte
    if memory == UB or any(item.declaration.producer != PLACED_BY_HAND for item in members):
        return buffer
    limit = min(
        (
            other.declaration.start_byte
            for other in buffers
            if other.declaration.memory == memory and other.declaration.end_byte > end_byte
        ),
        default=plan.capacity_bytes(memory),
    )
    padding_bytes = max(min(limit, plan.capacity_bytes(memory)) - end_byte, 0)
    return buffer._replace(
        padding_bytes=padding_bytes - padding_bytes % get_alignment_bytes(memory)
    )


def _make_union(plan: MemoryPlan, group: Sequence[Buffer]) -> Buffer:
    memory, start_byte = group[0].declaration[:2]
    start_byte -= start_byte % get_alignment_bytes(memory)
    # A tensor that is placed by hand may be declared larger than it is used. So may one in FB,
    # which has further address spaces for activation parameters.
    capacity_bytes = max(plan.capacity_bytes(memory), start_byte)
    end_byte = max(
        min(item.end_byte, capacity_bytes)
        if item.producer == PLACED_BY_HAND or memory == FB
        else item.end_byte
        for item in (buffer.declaration for buffer in group)
    )
    names = list(dict.fromkeys(buffer.name for buffer in group))
    name = "/".join(names) if len(names) <= 3 else f"{MEMORY_NAMES[memory]}_from_{names[0]}"
    size_bytes = round_up(end_byte - start_byte, get_alignment_bytes(memory))
    return Buffer(Declaration(memory, start_byte, size_bytes, 0, 0, 0, 0), name, range(1))


def _declare_buffer(plan: MemoryPlan, buffer: Buffer) -> int:
    """Declare the buffer's tensors, and return the first tensor id."""
    memory, start_byte, size_bytes, slot_count, producer, consumer, _ = buffer.declaration
    if producer == REGISTER_FILE:
        return get_tensor_id(plan.declare_register_file(size_bytes))
    used_names = {name.partition("[")[0] for name in plan.names}
    candidates = (f"{buffer.name}#{number}" for number in range(2, MAX_TENSORS + 2))
    name = next(name for name in (buffer.name, *candidates) if name not in used_names)
    addresses = [
        plan.buffer(
            f"{name}[{slot}]" if slot_count > 1 else name,
            memory,
            "uint8",
            size_bytes + buffer.padding_bytes,
            start_byte + slot * size_bytes,
        )
        for slot in range(len(buffer.index_range))
    ]
    if not slot_count:
        plan.carved_tensor_ids.add(get_tensor_id(addresses[0]))
        plan.mark_padding(get_tensor_id(addresses[0]), buffer.padding_bytes)
    if _is_queue(buffer):
        plan.queues.append(
            Queue(addresses[0], slot_count, producer, consumer, DYNAMIC_FLAG_ID, False)
        )
    return get_tensor_id(addresses[0])


def bind_whole_memories(table: Array, buffers: Sequence[Buffer], first_tensor_id: int) -> None:
    """Map each buffer to the tensor `first_tensor_id + memory`, which spans its memory.

    The register file is the tensor after those.
    """
    for buffer in buffers:
        entries = table[buffer.index_range.start : buffer.index_range.stop]
        entries["tensor"] = first_tensor_id + buffer.declaration.memory
        if buffer.declaration.producer == REGISTER_FILE:
            entries["tensor"] = first_tensor_id + MEMORY_COUNT
            entries["start_byte"] = buffer.declaration.start_byte
