"""`Kernel`: the declarations and body of a kernel written in Python."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import attrs

from cubesim.kernels.frontends.python.body import KernelBody
from cubesim.kernels.frontends.python.placement import (
    get_memory,
    resolve_queue_pipes,
    validate_no_overlap,
    validate_pipe_pair,
)
from cubesim.kernels.frontends.source import KernelSource
from cubesim.kernels.operator import Operand, make_row_major_operand
from cubesim.platforms import loader
from cubesim.platforms.dtypes import DTYPES, get_dtype_name
from cubesim.platforms.platform import FLAG_EVENTS, MAX_CORES, MAX_FLAG_IDS, Platform
from cubesim.platforms.support.errors import KernelBodyError, LimitError, ProblemError
from cubesim.platforms.support.validators import (
    make_bool_field,
    make_integer_field,
    validate_integer,
)
from cubesim.simulator.integers import PythonAddress
from cubesim.simulator.machine import DTYPE_NAMES, L0A, L0C, MEMORY_NAMES, UB, Pipe, get_tensor_id
from cubesim.simulator.program.batches import Program
from cubesim.simulator.program.capacity import validate_capacity
from cubesim.simulator.program.memory_plan import (
    COUPLED_CORE,
    CUBE_CORE,
    VECTOR_CORE,
    MemoryPlan,
    TensorRole,
)
from cubesim.simulator.program.queues import Queue

MAX_TENSOR_ELEMENTS = 1 << 40
_MAX_USEFUL_MACS = 2**63 - 1


@attrs.define(kw_only=True, eq=False)
class Kernel(KernelSource):
    """A kernel written in Python, which can be passed wherever a problem is accepted.

    Declare the tensors and queues first, then decorate a function with `body`.

    Attributes:
        name: The body's function name, or None until the body is set.
        cube_cores: The number of cube cores that run the body. They are numbered first. On a
            coupled chip they also have UB and the vector pipe, provided that `vector_cores` is 0.
        vector_cores: The number of vector cores that run the body.
        units: If set, the body is called this many times per core, with the unit index. With
            `jit`, the instructions of all units are then never in memory at once.
        jit: Whether to compile the body, and the functions that it calls, with Numba.
        hf32: Whether the cube uses its reduced-precision mode for float32 operands.
        hf32_ties_away: Whether that mode rounds ties away from zero instead of to even.
        useful_macs: The multiply-accumulate count that the result needs, for the roofline.

    Raises:
        ProblemError: If a field is invalid, or both core counts are 0.
    """

    name: str | None = attrs.field(init=False, default=None)
    cube_cores: int = make_integer_field(ProblemError, 0, 0)
    vector_cores: int = make_integer_field(ProblemError, 0, 0)
    units: int | None = make_integer_field(ProblemError, None)
    jit: bool = make_bool_field(ProblemError)
    hf32: bool = make_bool_field(ProblemError)
    hf32_ties_away: bool = make_bool_field(ProblemError)
    useful_macs: int | None = make_integer_field(ProblemError, None, 0, _MAX_USEFUL_MACS)
    _declarations: dict[str, Callable[[MemoryPlan], object]] = attrs.field(
        init=False, eq=False, repr=False, factory=dict
    )
    _operands: dict[TensorRole, dict[str, Operand]] = attrs.field(
        init=False, eq=False, repr=False, factory=dict
    )
    _operator_platform: Platform | None = attrs.field(
        init=False, eq=False, repr=False, default=None
    )
    _body: KernelBody | None = attrs.field(init=False, eq=False, repr=False, default=None)

    def __attrs_post_init__(self) -> None:
        if not self.cores or max(self.cube_cores, self.vector_cores) > MAX_CORES:
            raise ProblemError(
                f"a Kernel needs cube_cores or vector_cores in [1, {MAX_CORES}], got "
                f"cube_cores={self.cube_cores} and vector_cores={self.vector_cores}"
            )

    def input(self, name: str, shape: int | Sequence[int], dtype: object) -> int:
        """Declare a read-only, row-major tensor in GM, filled from `inputs[name]`.

        Args:
            name: A Python identifier that is unique within the kernel.
            shape: The tensor's shape, or its element count.
            dtype: The element type, such as "float16", or a NumPy or PyTorch dtype.

        Returns:
            The address of the first element. `address + n` is the address of element `n`.

        Raises:
            ProblemError: If an argument is invalid, or the body is already set.
            LimitError: If the tensor has more than 2**40 elements.
        """
        return self._declare_gm_tensor(name, shape, dtype, "input")

    def output(self, name: str, shape: int | Sequence[int], dtype: object) -> int:
        """Declare a tensor in GM that the kernel must write completely: `result.outputs[name]`.

        Args:
            name: A Python identifier that is unique within the kernel.
            shape: The tensor's shape, or its element count.
            dtype: The element type.

        Returns:
            The address of the first element.

        Raises:
            ProblemError: If an argument is invalid, or the body is already set.
            LimitError: If the tensor has more than 2**40 elements.
        """
        return self._declare_gm_tensor(name, shape, dtype, "output")

    def workspace(self, name: str, shape: int | Sequence[int], dtype: object) -> int:
        """Declare a tensor in GM that is initially undefined and is not returned.

        Args:
            name: A Python identifier that is unique within the kernel.
            shape: The tensor's shape, or its element count.
            dtype: The element type.

        Returns:
            The address of the first element.

        Raises:
            ProblemError: If an argument is invalid, or the body is already set.
            LimitError: If the tensor has more than 2**40 elements.
        """
        return self._declare_gm_tensor(name, shape, dtype, "workspace")

    def buffer(
        self,
        name: str,
        position: str,
        elements: int,
        dtype: object,
        *,
        at_byte: int | None = None,
        overlaps: bool = False,
    ) -> int:
        """Declare an on-chip tensor without flags, like Ascend C's TBuf.

        Args:
            name: A Python identifier that is unique within the kernel.
            position: "L1", "L0A", "L0B", "L0C", "BT" or "UB", or one of Ascend C's "A1", "B1",
                "C1", "A2", "B2", "C2", "CO1", "VECIN", "VECOUT" and "VECCALC".
            elements: The element count.
            dtype: The element type.
            at_byte: The byte offset in the memory. By default, the next free offset.
            overlaps: Whether the tensor may share bytes with tensors declared earlier.

        Returns:
            The address of the first element.

        Raises:
            ProblemError: If an argument is invalid, or the body is already set.
            TilingError: If the tensor overlaps another and `overlaps` is False.
        """
        storage = self._validate_storage(name, position, elements, dtype)
        if at_byte is not None:
            at_byte = validate_integer(at_byte, f"at_byte of {name}", 0, ProblemError)

        def declare_buffer(memory_plan: MemoryPlan) -> int:
            address = memory_plan.buffer(name, *storage, at_byte)
            if not overlaps:
                validate_no_overlap(memory_plan, get_tensor_id(address))
            return address

        return PythonAddress(self._add_declaration(name, declare_buffer))

    def queue(
        self,
        name: str,
        position: str,
        elements: int,
        dtype: object,
        *,
        slots: int = 2,
        pipes: tuple[Pipe, Pipe] | None = None,
        unit_flag: bool = False,
    ) -> Queue:
        """Declare a queue of slots that sets and waits for its flags, like Ascend C's TQue.

        Args:
            name: A Python identifier that is unique within the kernel.
            position: The memory, as in `buffer`. It also determines the default `pipes`.
            elements: The element count of one slot.
            dtype: The element type.
            slots: The slot count. Each slot uses one flag id.
            pipes: The (producer, consumer) pipes. Required for "UB" and "VECCALC".
            unit_flag: Whether Fixpipe may overlap the last Mmad. Valid only in L0C. Fixpipe must
                then read the whole tile before `free_tensor`.

        Returns:
            The queue, for `alloc_tensor`, `enque`, `deque` and `free_tensor`.

        Raises:
            ProblemError: If an argument is invalid, or the body is already set.
        """
        storage = self._validate_storage(name, position, elements, dtype)
        slots = validate_integer(slots, f"slots of {name}", 1, ProblemError)
        pipe_pair = resolve_queue_pipes(name, position, pipes)
        if unit_flag and (storage[0] != L0C or pipes):
            raise ProblemError(
                f"{name} cannot have unit_flag, which requires an L0C queue from CUBE to FIXP"
            )
        return self._add_declaration(
            name, lambda plan: plan.queue(name, *storage, slots, pipe_pair, bool(unit_flag))
        )

    def beside(self, queue: Queue, name: str, position: str, elements: int, dtype: object) -> Queue:
        """Declare a second set of slots that shares the flags of `queue`, using no flag ids.

        Args:
            queue: A queue of this kernel.
            name: A Python identifier that is unique within the kernel.
            position: The memory, as in `buffer`.
            elements: The element count of one slot.
            dtype: The element type.

        Returns:
            The new slots. `slot_tensor(result, slot_of(queue, tensor))` is the one paired with
            `tensor`.

        Raises:
            ProblemError: If an argument is invalid, or the body is already set.
        """
        storage = self._validate_storage(name, position, elements, dtype)
        if queue not in self._make_declaration_plan().queues:
            raise ProblemError(f"{name} must be beside a queue of this kernel, got {queue!r}")
        return self._add_declaration(name, lambda plan: plan.beside(queue, name, *storage))

    def flag_id(self, name: str, source: Pipe, target: Pipe) -> int:
        """Allocate a flag id that no queue uses, like Ascend C's AllocEventID.

        Args:
            name: A Python identifier that is unique within the kernel.
            source: The pipe that sets the flag.
            target: The pipe that waits for it.

        Returns:
            The id, for `set_flag` and `wait_flag`.

        Raises:
            ProblemError: If the pipes are not two pipes of one core, or the body is already set.
        """
        core_types = [COUPLED_CORE]
        if self.vector_cores:
            core_types = [CUBE_CORE] * bool(self.cube_cores) + [VECTOR_CORE]
        pipes = validate_pipe_pair(name, [core.pipes for core in core_types], (source, target))
        return self._add_declaration(name, lambda plan: plan.allocate_flag_id(name, *pipes))

    def add_operator[T](
        self,
        platform: Platform,
        operands: Mapping[str, tuple[TensorRole, Operand]],
        declaration: Callable[[MemoryPlan], T],
    ) -> T:
        """Add a built-in operator's declarations. Call `blocks.declare_block` instead of this.

        Args:
            platform: The chip that the operator's instructions are chosen for.
            operands: The role and layout of each of its GM tensors, by name.
            declaration: A function that declares its tensors and queues.

        Returns:
            The result of `declaration`.

        Raises:
            ProblemError: If the kernel has a body, an operator or an operand's name already.
        """
        if self._operator_platform:
            raise ProblemError("the kernel already has a block; use one Kernel for each block")
        for name in operands:
            self._validate_name(name)
        handle = declaration(self._make_memory_plan(_get_declaration_platform(platform)))
        self._operator_platform = platform
        for index, (name, (role, operand)) in enumerate(operands.items()):
            self._declarations[name] = (lambda _: None) if index else declaration
            self._operands.setdefault(role, {})[name] = operand
        return handle

    def body[FunctionT: Callable[..., object]](self, function: FunctionT) -> FunctionT:
        """Set the function that emits one core's instructions. Use this as a decorator.

        Args:
            function: A function of `(builder, core)` or, with `units`, `(builder, core, unit)`.

        Returns:
            `function`, unchanged.

        Raises:
            KernelBodyError: If `function` is a generator, or not a function of these parameters.
        """
        self._body = KernelBody(function, self.units)
        self.name = function.__name__
        return function

    def build_program(self, platform: Platform) -> Program:
        """Build every core's instruction stream from the body.

        Args:
            platform: The chip whose capacities and flag ids the declarations must fit.

        Returns:
            The program.

        Raises:
            KernelBodyError: If the body is missing or raises an exception.
            TilingError: If the declarations do not fit `platform`.
        """
        if self._body is None:
            raise KernelBodyError("the kernel has no body; decorate a function with @kernel.body")
        memory_plan = self._make_memory_plan(platform)
        validate_capacity(memory_plan)
        memory_plan.requires_full_drains = any(queue.unit_flag for queue in memory_plan.queues)
        build = self._body.compile_program if self.jit else self._body.record_program
        return build(memory_plan)

    def get_operands(self, role: TensorRole) -> Mapping[str, Operand]:
        """Return the declared GM tensors that have `role`, keyed by name."""
        return self._operands.get(role, {})

    def get_peak_mac_rate(self, platform: Platform) -> float:
        """Return one cube core's highest MACs per cycle among the dtypes in L0A, or 0."""
        rates = (
            platform.cube_macs_per_cycle(DTYPE_NAMES[tensor.dtype], self.hf32)
            for tensor in self._make_memory_plan(platform).tensors
            if tensor.memory == L0A
        )
        return max(rates, default=0)

    def _declare_gm_tensor(self, name: str, shape: object, dtype: object, role: TensorRole) -> int:
        extents = tuple(
            validate_integer(extent, f"shape of {name}", 1, ProblemError)
            for extent in (shape if isinstance(shape, Sequence) else [shape])
        )
        if (elements := math.prod(extents)) > MAX_TENSOR_ELEMENTS:
            raise LimitError(f"{name} has {elements:,} elements, and the limit is 2**40")
        dtype_name = get_dtype_name(dtype, f"{name}'s dtype", DTYPES)
        address = self._add_declaration(
            name, lambda plan: plan.declare_gm_tensor(name, dtype_name, elements, role)
        )
        self._operands.setdefault(role, {})[name] = make_row_major_operand(extents, dtype_name)
        return PythonAddress(address)

    def _validate_storage(
        self, name: str, position: object, elements: object, dtype: object
    ) -> tuple[int, str, int]:
        """Return the (memory, dtype name, element count) of an on-chip declaration."""
        memory = get_memory(name, position)
        if memory != UB and not self.cube_cores:
            raise ProblemError(
                f"{name} is in {MEMORY_NAMES[memory]}, but the kernel has no cube_cores"
            )
        elements = validate_integer(elements, f"elements of {name}", 1, ProblemError)
        return memory, get_dtype_name(dtype, f"{name}'s dtype", DTYPES), elements

    def _add_declaration[T](self, name: object, declaration: Callable[[MemoryPlan], T]) -> T:
        """Store `declaration` for replay on each platform, and return its address, queue or id."""
        name = self._validate_name(name)
        handle = declaration(self._make_declaration_plan())
        self._declarations[name] = declaration
        return handle

    def _validate_name(self, name: object) -> str:
        if not isinstance(name, str) or not name.isidentifier():
            raise ProblemError(f"name must be an identifier such as 'a_l1', got {name!r}")
        if self._body:
            raise ProblemError(f"{name} is declared after the body; declare it before the body")
        if name in self._declarations:
            raise ProblemError(f"{name} is declared twice; every declaration needs a unique name")
        return name

    def _make_declaration_plan(self) -> MemoryPlan:
        return self._make_memory_plan(_get_declaration_platform(self._operator_platform))

    def _make_memory_plan(self, platform: Platform) -> MemoryPlan:
        memory_plan = MemoryPlan(
            platform, self.cube_cores, self.vector_cores, self.hf32, self.hf32_ties_away
        )
        for declaration in self._declarations.values():
            declaration(memory_plan)
        return memory_plan


@lru_cache(maxsize=16)
def _get_declaration_platform(base: Platform | None) -> Platform:
    """Return a platform for assigning addresses and flag ids, which no platform changes."""
    return attrs.evolve(
        base or loader.platform(loader.DEFAULT_PLATFORM),
        flag_ids=MAX_FLAG_IDS,
        flag_events=FLAG_EVENTS,
        is_coupled=True,
    )
