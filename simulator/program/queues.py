"""Queues: buffer slots whose calls emit the flags between a producer and a consumer pipe."""

from collections import Counter
from typing import NamedTuple

from cubesim.simulator.instructions.sync import SetFlag, WaitFlag
from cubesim.simulator.integers import widen_integer, wrap_address
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.jit.records import Array
from cubesim.simulator.machine import (
    NO_TENSOR,
    TENSOR_ADDRESS_STRIDE,
    Address,
    get_tensor_id,
    is_in_address_range,
)
from cubesim.simulator.program.builder import Builder, emit_instruction

__all__ = [
    "Queue",
    "alloc_tensor",
    "deque",
    "enque",
    "free_tensor",
    "hand_over",
    "slot_of",
    "slot_tensor",
]


NEXT_SLOT = -1
DYNAMIC_FLAG_ID = -1  # the `first_flag_id` of a queue that takes whichever ids are free


class Queue(NamedTuple):
    """On-chip buffer slots that a producer pipe fills and a consumer pipe reads, ordered by flags.

    Create one with `Kernel.queue`.

    Attributes:
        first_slot: Address of slot 0. The other slots have the following tensor ids.
        slots: Number of slots.
        producer: The pipe that writes the slots.
        consumer: The pipe that reads them.
        first_flag_id: Flag id of slot 0. The other slots have the following ids.
        unit_flag: Whether each pipe may start at the other's first results.
    """

    first_slot: Address
    slots: int
    producer: int
    consumer: int
    first_flag_id: int
    unit_flag: bool


@jitable
def slot_tensor(queue: Queue, slot: int) -> Address:
    """Return the address of a slot, without synchronization.

    Args:
        queue: The queue.
        slot: Slot index, taken modulo the number of slots.

    Returns:
        The slot's address.
    """
    return wrap_address(
        queue.first_slot + _wrap_slot_index(queue, widen_integer(slot)) * TENSOR_ADDRESS_STRIDE
    )


@jitable
def _wrap_slot_index(queue: Queue, slot: int) -> int:
    return slot & (queue.slots - 1) if queue.slots <= 2 else slot % queue.slots


@jitable
def slot_of(queue: Queue, tensor: Address) -> int:
    """Return the index of the slot that contains an address.

    Args:
        queue: The queue.
        tensor: An address in one of its slots.

    Returns:
        The slot index.
    """
    return get_tensor_id(widen_integer(tensor)) - get_tensor_id(queue.first_slot)


@jitable
def _select_round_robin_slot(counters: Array | Counter[int], queue: Queue, slot: int) -> int:
    queue_id = get_tensor_id(queue.first_slot)
    selected_slot = counters[queue_id] if slot == NEXT_SLOT else widen_integer(slot)
    counters[queue_id] = selected_slot + 1
    return slot_tensor(queue, selected_slot)


@jitable
def _get_flag_id(queue: Queue, tensor: Address) -> int:
    """Return the flag id of a slot, or -1, which fails validation, for any other tensor."""
    slot = slot_of(queue, tensor)
    is_slot = is_in_address_range(tensor, queue.first_slot + slot * TENSOR_ADDRESS_STRIDE)
    return queue.first_flag_id + slot if is_slot and 0 <= slot < queue.slots else -1


@jitable
def alloc_tensor(builder: Builder, queue: Queue, slot: int = NEXT_SLOT) -> Address:
    """Block the producer until a slot is free.

    Args:
        builder: The builder that the kernel body received.
        queue: The queue.
        slot: Slot index. By default, slots are used in round-robin order.

    Returns:
        The slot's address.
    """
    tensor = _select_round_robin_slot(builder.allocations, queue, slot)
    builder.held[get_tensor_id(queue.first_slot)] += 1
    flag_id = _get_flag_id(queue, tensor)
    emit_instruction(
        builder, WaitFlag(queue.consumer, queue.producer, flag_id, get_tensor_id(tensor))
    )
    return tensor


@jitable
def is_slot_allocated(builder: Builder, queue: Queue) -> bool:
    """Return whether a slot is allocated and not yet freed, including in earlier work units."""
    return builder.held[get_tensor_id(queue.first_slot)] > 0


@jitable
def get_latest_tensor(builder: Builder, queue: Queue) -> Address:
    """Return the address of the most recently allocated slot."""
    return slot_tensor(queue, builder.allocations[get_tensor_id(queue.first_slot)] - 1)


@jitable
def get_allocation_count(builder: Builder, queue: Queue) -> int:
    """Return the number of `alloc_tensor` calls, provided that all used round-robin order."""
    return builder.allocations[get_tensor_id(queue.first_slot)]


@jitable
def get_dequeued_count(builder: Builder, queue: Queue) -> int:
    """Return the number of `deque` calls, provided that all used round-robin order."""
    return builder.dequeues[get_tensor_id(queue.first_slot)]


@jitable
def enque(builder: Builder, queue: Queue, tensor: Address) -> None:
    """Pass a slot to the consumer when the producer has written it.

    Args:
        builder: The builder that the kernel body received.
        queue: The queue.
        tensor: The address that `alloc_tensor` returned.
    """
    flag_id, early = _get_flag_id(queue, tensor), queue.unit_flag != 0
    emit_instruction(builder, SetFlag(queue.producer, queue.consumer, flag_id, NO_TENSOR, early))


@jitable
def deque(builder: Builder, queue: Queue, slot: int = NEXT_SLOT) -> Address:
    """Block the consumer until a slot has been enqueued.

    Args:
        builder: The builder that the kernel body received.
        queue: The queue.
        slot: Slot index. By default, slots are used in round-robin order.

    Returns:
        The slot's address.
    """
    tensor = _select_round_robin_slot(builder.dequeues, queue, slot)
    emit_instruction(
        builder, WaitFlag(queue.producer, queue.consumer, _get_flag_id(queue, tensor), NO_TENSOR)
    )
    return tensor


@jitable
def hand_over(builder: Builder, queue: Queue, tensor: Address) -> None:
    """Call `enque` and then `deque` on one slot.

    Args:
        builder: The builder that the kernel body received.
        queue: The queue.
        tensor: The address that `alloc_tensor` returned.
    """
    enque(builder, queue, tensor)
    deque(builder, queue, slot_of(queue, tensor))


@jitable
def free_tensor(builder: Builder, queue: Queue, tensor: Address) -> None:
    """Release a slot when the consumer has read it. Its contents become undefined.

    Args:
        builder: The builder that the kernel body received.
        queue: The queue.
        tensor: The address that `deque` returned.
    """
    builder.held[get_tensor_id(queue.first_slot)] -= 1
    flag_id, early = _get_flag_id(queue, tensor), queue.unit_flag != 0
    emit_instruction(
        builder, SetFlag(queue.consumer, queue.producer, flag_id, get_tensor_id(tensor), early)
    )
