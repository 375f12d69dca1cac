"""A kernel's declarations: its cores, its tensors in GM, and its on-chip buffers and queues."""

import copy
from functools import cached_property
from typing import Literal, NamedTuple

from cubesim.platforms.dtypes import (
    BLOCK_BYTES,
    DTYPES,
    FRACTAL_BYTES,
    get_dtype_name,
    get_element_bytes,
)
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import ProblemError, TilingError
from cubesim.platforms.support.integer_math import round_up
from cubesim.simulator.checks.flag_events import describe_missing_event, has_flag_event
from cubesim.simulator.checks.operands import get_alignment_bytes
from cubesim.simulator.cross_core import CorePairing
from cubesim.simulator.instructions.sync import SetFlag, WaitFlag
from cubesim.simulator.jit.records import Array, bind_span
from cubesim.simulator.machine import (
    BT,
    CUBE,
    DTYPE_NAMES,
    FB,
    FIXP,
    GM,
    L0A,
    L0B,
    L0C,
    L1,
    MAX_TENSORS,
    MEMORY_COUNT,
    MEMORY_NAMES,
    MTE1,
    MTE2,
    MTE3,
    NO_TENSOR,
    SCALAR,
    UB,
    VECTOR,
    TensorDescriptor,
    get_flag_index,
    get_memory,
    get_tensor_id,
    get_view_dtype,
    make_address,
    make_view_address,
    make_view_table,
)
from cubesim.simulator.parameters import PackedPlatform, pack_platform, unpack_for_interpreter
from cubesim.simulator.program.builder import InterpretedTables
from cubesim.simulator.program.flag_ids import FlagIdAllocator
from cubesim.simulator.program.queues import DYNAMIC_FLAG_ID, Queue

TensorRole = Literal["input", "output", "inout", "workspace"]

# The default (producer, consumer) pipes of a queue in each memory.
_DEFAULT_PIPES: dict[int, tuple[int, int]] = {
    L1: (MTE2, MTE1),
    L0A: (MTE1, CUBE),
    L0B: (MTE1, CUBE),
    L0C: (CUBE, FIXP),
    UB: (MTE2, VECTOR),
    BT: (MTE1, CUBE),
}


class CoreKind(NamedTuple):
    pipes: tuple[int, ...]
    memories: tuple[int, ...]


# The pipes are built-in ints for the same reason as SCALAR.
CUBE_CORE = CoreKind(
    tuple(map(int, (SCALAR, MTE2, MTE1, CUBE, FIXP, MTE3))), (GM, L1, L0A, L0B, L0C, BT, FB)
)
VECTOR_CORE = CoreKind(tuple(map(int, (SCALAR, MTE2, VECTOR, MTE3))), (GM, UB))
COUPLED_CORE = CoreKind((*CUBE_CORE.pipes, int(VECTOR)), (*CUBE_CORE.memories, UB))


class MemoryPlan:
    """Allocates addresses and flag ids. All cores of one type have the same buffers.

    Attributes:
        platform: The target platform.
        hf32: Whether the cube rounds float32 operands to HF32.
        hf32_ties_away: Whether that rounding breaks ties away from zero, not to even.
        cores: The type of each core.
        core_pairing: The core counts, and the vector cores that each cube core is paired with.
        tensors: The descriptor of each tensor id.
        names: The name of each tensor id.
        roles: The role of each input, output and workspace, by tensor id.
        constants: The contents of each constant, by tensor id.
        polled_ranges: The ranges of GM, from `list_ranges`, that cores poll. A read of exactly
            such a range is synchronization, and so never a race.
        queues: The declared queues.
        core_tensor_ids: If set, the on-chip tensors of each core. By default, each has them all.
        end_bytes: The allocated size of each memory.
        storage_bytes: The same, including the register file that follows UB.
        carved_tensor_ids: The tensors that may hold several operands, which are used concurrently.
        requires_full_drains: Whether Fixpipe must read all of a tile that has the unit flag.
        has_persistent_buffers: Whether data stays defined when its slot is freed, and a copy to GM
            may carry the undefined padding of a 32-byte block or of a fractal. All memory then
            starts as zeros.
    """

    def __init__(
        self,
        platform: Platform,
        cube_cores: int = 0,
        vector_cores: int = 0,
        hf32: bool = False,
        hf32_ties_away: bool = False,
    ) -> None:
        self.platform, self.hf32, self.hf32_ties_away = platform, hf32, hf32_ties_away
        self.cores = [CUBE_CORE] * cube_cores + [VECTOR_CORE] * vector_cores
        group_size = 1 if vector_cores == cube_cores else platform.vector_cores_per_cube_core
        self.core_pairing = CorePairing(cube_cores, vector_cores, group_size)
        self.tensors = [TensorDescriptor(GM, 0, 0, 0, 0, False, NO_TENSOR)]
        self.names = ["no tensor"]
        self.roles: dict[int, TensorRole] = {}
        self.queues: list[Queue] = []
        self.core_tensor_ids: list[tuple[int, ...]] | None = None
        self.end_bytes = [0] * MEMORY_COUNT
        self.storage_bytes = [0] * MEMORY_COUNT
        self.constants: dict[int, bytes] = {}
        self.polled_ranges: set[tuple[int, ...]] = set()
        self.requires_full_drains = self.has_persistent_buffers = False
        self.carved_tensor_ids: set[int] = set()
        self._padding_bytes: dict[int, int] = {}
        self._flag_ids = FlagIdAllocator(platform)

    def declare_gm_tensor(
        self, name: str, dtype: str, elements: int, role: TensorRole, padded: bool = False
    ) -> int:
        """Declare a tensor in GM. An input is read-only, and an output must be fully written.

        A `padded` tensor is followed by accessible zeros up to the next multiple of 32 bytes. The
        device allocator adds 32 bytes more, which a kernel may read after an input.
        """
        start_byte = round_up(self.end_bytes[GM], max(FRACTAL_BYTES, self.platform.l2_line_bytes))
        element_bytes = get_element_bytes(get_dtype_name(dtype, choices=DTYPES))
        c0 = BLOCK_BYTES // element_bytes
        padding_elements = -elements % c0 + c0 * (role == "input") if padded else 0
        address = self._declare_tensor(
            name, GM, dtype, elements + padding_elements, start_byte, writable=role != "input"
        )
        self.roles[get_tensor_id(address)] = role
        self._padding_bytes[get_tensor_id(address)] = padding_elements * element_bytes
        return address

    def declare_constant(self, name: str, data: bytes) -> int:
        """Declare a padded, read-only uint8 tensor in GM that holds `data`. It has no role."""
        address = self.declare_gm_tensor(name, "uint8", len(data), "input", padded=True)
        del self.roles[get_tensor_id(address)]
        self.constants[get_tensor_id(address)] = data
        return address

    def get_logical_bytes(self, tensor_id: int) -> int:
        """Return the size of a tensor without its padding."""
        return self.tensors[tensor_id].size_bytes - self._padding_bytes.get(tensor_id, 0)

    def mark_padding(self, tensor_id: int, padding_bytes: int) -> None:
        """Exclude the last bytes of an on-chip tensor from the reported use of its memory."""
        self._padding_bytes[tensor_id] = padding_bytes

    def buffer(
        self, name: str, memory: int, dtype: str, elements: int, at_byte: int | None = None
    ) -> int:
        """Declare an on-chip tensor that is always live. `at_byte` overrides its address."""
        if memory == UB:
            self._require_vector_unit(f"{name} is in UB")
        alignment = get_alignment_bytes(memory)
        start_byte = round_up(self.end_bytes[memory], alignment) if at_byte is None else at_byte
        if start_byte < 0 or start_byte % alignment:
            raise TilingError(
                f"at_byte of {name} in {MEMORY_NAMES[memory]} must be a non-negative "
                f"multiple of {alignment}, got {start_byte}"
            )
        dtype = get_dtype_name(dtype, choices=DTYPES)
        padded_elements = round_up(elements, alignment // get_element_bytes(dtype))
        return self._declare_tensor(name, memory, dtype, padded_elements, start_byte, writable=True)

    def declare_register_file(self, size_bytes: int) -> int:
        """Declare vector registers as a tensor that follows UB, and takes none of its capacity."""
        end_byte = self.end_bytes[UB]
        address = self.buffer("registers", UB, "uint8", size_bytes, self.capacity_bytes(UB))
        self.end_bytes[UB] = end_byte
        return address

    def resident(self, name: str, dtype: str, elements: int, role: TensorRole) -> int:
        """Declare an input or output that resides in the UB of the kernel's only core."""
        if self.cores != [VECTOR_CORE]:
            raise TilingError(
                f"{name} is resident in UB, so the kernel must run on one vector core"
            )
        address = self.buffer(name, UB, dtype, elements)
        self.roles[get_tensor_id(address)] = role
        return address

    def queue(
        self,
        name: str,
        memory: int,
        dtype: str,
        elements: int,
        slots: int,
        pipes: tuple[int, int] | None = None,
        unit_flag: bool = False,
    ) -> Queue:
        """Declare `slots` slots of `elements` elements. `pipes` is (producer, consumer)."""
        producer, consumer = pipes or _DEFAULT_PIPES[memory]
        if unit_flag and not self.platform.has_unit_flag:
            raise TilingError(
                f"{self.platform.label} has no unit flag, which the queue {name} uses; "
                "pass unit_flag=False"
            )
        self._validate_flag_event(name, producer, consumer)
        self._validate_flag_event(name, consumer, producer)
        first_flag_id = self._flag_ids.allocate_slot_ids(name, producer, consumer, slots)
        first_slot = self._declare_slots(name, memory, dtype, elements, slots)
        self.queues.append(Queue(first_slot, slots, producer, consumer, first_flag_id, unit_flag))
        return self.queues[-1]

    def allocate_flag_id(self, name: str, source: int, target: int) -> int:
        """Reserve an id for flags from `source` to `target`."""
        if VECTOR in (source, target):
            self._require_vector_unit(f"{name} is a flag of VECTOR")
        self._validate_flag_event(name, source, target)
        return self._flag_ids.allocate_id(name, source, target)

    def _validate_flag_event(self, name: str, source: int, target: int) -> None:
        if not has_flag_event(self.platform, source, target):
            pipes = next(
                (core.pipes for core in self.cores if {source, target} <= {*core.pipes}), ()
            )
            message = describe_missing_event(self.platform, pipes, source, target)
            raise TilingError(f"{name} cannot be declared: {message}")

    def _require_vector_unit(self, reason: str) -> None:
        """Give the cores of a kernel that has only cube cores their vector unit."""
        if set(self.cores) != {CUBE_CORE}:
            return
        if not self.platform.is_coupled:
            raise ProblemError(
                f"{reason}, but the kernel has no vector_cores, and the cube cores of "
                f"{self.platform.label} have no vector unit"
            )
        self.cores = [COUPLED_CORE] * len(self.cores)

    def beside(self, queue: Queue, name: str, memory: int, dtype: str, elements: int) -> Queue:
        """Declare companion slots, which share the flags of `queue`.

        Address them with `slot_tensor(result, slot_of(queue, tensor))`.
        """
        first_slot = self._declare_slots(name, memory, dtype, elements, queue.slots)
        for slot in range(queue.slots):
            last = self.get_slot_tensors(get_tensor_id(queue.first_slot) + slot)[-1]
            self.tensors[last] = self.tensors[last]._replace(
                companion=get_tensor_id(first_slot) + slot
            )
        return queue._replace(first_slot=first_slot)

    def _declare_slots(self, name: str, memory: int, dtype: str, elements: int, slots: int) -> int:
        names = [name] if slots == 1 else [f"{name}[{slot}]" for slot in range(slots)]
        addresses = [self.buffer(slot_name, memory, dtype, elements) for slot_name in names]
        return addresses[0]

    def _declare_tensor(
        self, name: str, memory: int, dtype: str, elements: int, start_byte: int, writable: bool
    ) -> int:
        if len(self.tensors) == MAX_TENSORS:
            raise TilingError(
                f"a kernel can declare at most {MAX_TENSORS - 1} tensors and queue slots"
            )
        dtype = get_dtype_name(dtype, choices=DTYPES)
        element_bytes = get_element_bytes(dtype)
        dtype_code = DTYPE_NAMES.index(dtype)
        self.tensors.append(
            TensorDescriptor(
                memory,
                start_byte,
                elements * element_bytes,
                dtype_code,
                element_bytes,
                writable,
                NO_TENSOR,
            )
        )
        self.names.append(name)
        end_byte = start_byte + elements * element_bytes
        self.end_bytes[memory] = max(self.end_bytes[memory], end_byte)
        self.storage_bytes[memory] = max(self.storage_bytes[memory], end_byte)
        return make_address(len(self.tensors) - 1, memory)

    def capacity_bytes(self, memory: int) -> int:
        if memory == BT:
            return self.platform.bias_table_bytes
        if memory == FB:
            return self.platform.fixpipe_buffer_bytes
        capacity: int = getattr(self.platform, f"{MEMORY_NAMES[memory].lower()}_bytes")
        return capacity

    @cached_property
    def view_table(self) -> Array:
        """The tensor table of jitted code. It is cached, so declare all tensors first."""
        return make_view_table(self.tensors)

    @property
    def table(self) -> Array:
        """The tensor descriptors as records, indexed by tensor id."""
        return self.view_table[:MAX_TENSORS]

    @cached_property
    def packed_platform(self) -> PackedPlatform:
        """The platform's records, which this plan keeps alive."""
        return pack_platform(self.platform)

    def copy_to_platform(self, platform: Platform) -> MemoryPlan:
        """Return the same declarations on `platform`, which may differ only in its timing."""
        plan = copy.copy(self)
        plan.platform, plan.packed_platform = platform, pack_platform(platform)
        return plan

    def bind_tables(self, records: Array) -> None:
        """Point the `tensors` and `parameters` spans of `records` at this plan's tables."""
        bind_span(records["tensors"], self.view_table)
        bind_span(records["parameters"], self.packed_platform.parameters)

    def get_interpreted_tables(self) -> InterpretedTables:
        """Return the same two tables for interpreted code, which needs built-in integers."""
        unused_descriptors = self.tensors[:1] * (MAX_TENSORS - len(self.tensors))
        return InterpretedTables(
            self.tensors + unused_descriptors, [unpack_for_interpreter(self.platform)]
        )

    def find_tensors_by_role(self, *roles: TensorRole) -> list[int]:
        return [tensor_id for tensor_id, role in self.roles.items() if role in roles]

    def get_slot_tensors(self, slot: int) -> list[int]:
        """Return the tensor ids of `slot` and its companions."""
        return (
            []
            if slot == NO_TENSOR
            else [slot, *self.get_slot_tensors(self.tensors[slot].companion)]
        )

    def get_prologue_flags(self, core_type: CoreKind) -> list[SetFlag]:
        """Return the SetFlags that mark every slot as free at the start of a kernel."""
        return [
            SetFlag(queue.consumer, queue.producer, queue.first_flag_id + slot, NO_TENSOR, False)
            for queue in self.queues
            if get_memory(queue.first_slot) in core_type.memories
            for slot in range(queue.slots)
        ]

    def get_epilogue_flags(self, core_type: CoreKind) -> list[WaitFlag]:
        """Return the WaitFlags that clear those flags, so that the next kernel sees none set."""
        return [WaitFlag(*flag[:-1]) for flag in self.get_prologue_flags(core_type)]

    def get_guarded_tensors(self, flag: int) -> list[int]:
        """Return the tensor ids that a queue's `flag` guards; empty for any other flag."""
        for queue in self.queues:
            for slot in range(queue.slots if queue.first_flag_id != DYNAMIC_FLAG_ID else 0):
                flag_id, pipes = queue.first_flag_id + slot, (queue.producer, queue.consumer)
                if flag in (get_flag_index(*pipes, flag_id), get_flag_index(*pipes[::-1], flag_id)):
                    return self.get_slot_tensors(get_tensor_id(queue.first_slot) + slot)
        return []

    def describe(self, *tensor_ids: int) -> str:
        """Format tensors for a message, such as "L1 a[0]"."""
        return " and ".join(
            f"{MEMORY_NAMES[self.tensors[tensor_id].memory]} {self.names[tensor_id]}"
            for tensor_id in tensor_ids
        )

    def describe_address(self, address: int) -> str:
        tensor_id = get_tensor_id(address)
        if not 0 < tensor_id < len(self.tensors):
            return str(address)
        name, start = self.names[tensor_id], make_address(tensor_id, self.tensors[tensor_id].memory)
        if (dtype := get_view_dtype(address)) is not None:
            name, start = f"{name}.as({DTYPE_NAMES[dtype]})", make_view_address(start, dtype, 0)
        return name + (f"{address - start:+}" if address != start else "")
