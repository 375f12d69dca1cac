"""The on-chip bytes that a finished memory plan reserves on each core."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cubesim.simulator.jit.records import Array
from cubesim.simulator.machine import GM, MEMORY_COUNT, get_tensor_id
from cubesim.simulator.program.memory_plan import MemoryPlan


class Reservation(NamedTuple):
    """The arrays are indexed by core and memory, and have one row if all cores are equal."""

    reserved_bytes: Array
    always_live_bytes: Array  # the part of reserved_bytes outside queues
    pipe_masks: Array  # by memory only: the pipes that acquire or release its slots
    has_aliases: bool  # two tensors of one core share bytes
    bytes_by_name: list[list[dict[str, int]]]  # for every core; a queue's slots count together


def compute_reservation(plan: MemoryPlan) -> Reservation:
    """Return the reservation of `plan`, which must have declared all of its tensors."""
    pipe_masks, slot_ids = [0] * MEMORY_COUNT, set[int]()
    for queue in plan.queues:
        for tensor_id in plan.get_slot_tensors(get_tensor_id(queue.first_slot)):
            slot_ids.update(range(tensor_id, tensor_id + queue.slots))
            pipe_masks[plan.tensors[tensor_id].memory] |= 1 << queue.producer | 1 << queue.consumer
    core_tensor_ids = plan.core_tensor_ids or [
        tuple(index for index, tensor in enumerate(plan.tensors) if tensor.memory != GM)
    ]
    sizes = {
        ids: [_count_covered_bytes(plan, ids), _count_covered_bytes(plan, slot_ids & {*ids})]
        for ids in set(core_tensor_ids)
    }
    distinct_sizes = [sizes[ids] for ids in (core_tensor_ids if len(sizes) > 1 else sizes)]
    reserved_bytes, queue_bytes = np.array(distinct_sizes).swapaxes(0, 1)
    has_aliases = any(_has_overlap(plan, ids) for ids in sizes)
    named_sizes = {ids: _sum_bytes_by_name(plan, ids) for ids in sizes}
    return Reservation(
        reserved_bytes,
        reserved_bytes - queue_bytes,
        np.array(pipe_masks),
        has_aliases,
        [named_sizes[ids] for ids in plan.core_tensor_ids or core_tensor_ids * len(plan.cores)],
    )


def _sum_bytes_by_name(plan: MemoryPlan, tensor_ids: Iterable[int]) -> list[dict[str, int]]:
    sizes: list[dict[str, int]] = [{} for _ in range(MEMORY_COUNT)]
    for tensor_id in tensor_ids:
        memory, start_byte = plan.tensors[tensor_id][:2]
        if start_byte < plan.capacity_bytes(memory):
            name = plan.names[tensor_id].partition("[")[0]
            sizes[memory][name] = sizes[memory].get(name, 0) + plan.get_logical_bytes(tensor_id)
    return sizes


def _has_overlap(plan: MemoryPlan, tensor_ids: Iterable[int]) -> bool:
    return any(
        lower.memory == upper.memory and lower.start_byte + lower.size_bytes > upper.start_byte
        for lower, upper in pairwise(sorted(plan.tensors[index] for index in tensor_ids))
    )


def _count_covered_bytes(plan: MemoryPlan, tensor_ids: Iterable[int]) -> list[int]:
    """Return the bytes of each memory that belong to at least one of the tensors."""
    covered_bytes, end_bytes = [0] * MEMORY_COUNT, [0] * MEMORY_COUNT
    for tensor_id in sorted(tensor_ids, key=plan.tensors.__getitem__):
        memory, start_byte = plan.tensors[tensor_id][:2]
        if start_byte >= plan.end_bytes[memory]:  # the register file
            continue
        end_byte = max(end_bytes[memory], start_byte + plan.get_logical_bytes(tensor_id))
        covered_bytes[memory] += end_byte - max(end_bytes[memory], start_byte)
        end_bytes[memory] = end_byte
    return covered_bytes
