"""The operator and the tensor declarations that all streaming kernels share."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from cubesim.kernels.elementwise.padding import PaddedTensor, get_padding_notes, pad_operands
from cubesim.kernels.elementwise.plan import declare_ub_buffers
from cubesim.kernels.operator import Operand, Operator, RooflineInputs
from cubesim.platforms.platform import Platform
from cubesim.simulator.jit.records import Array
from cubesim.simulator.program.batches import share
from cubesim.simulator.program.memory_plan import MemoryPlan, TensorRole
from cubesim.simulator.program.queues import Queue
from cubesim.tiling.elementwise.output_layout import OutputLayout, count_padded_input_elements
from cubesim.tiling.elementwise.tiling import ElementwiseTiling
from cubesim.tiling.search.space import SearchContext
lazy from cubesim.tiling.elementwise.streaming import StreamingModel
lazy from cubesim.tiling.elementwise.streaming_space import StreamingSpace


class Stream(NamedTuple):
    """The part of a kernel's plan that moves tiles. The sizes are those of an `OutputLayout`."""

    loads: Queue
    stores: Queue
    input: int
    output: int
    row_elements: int
    tile_elements: int
    row_pitch: int
    tile_pitch: int
    copy_multiple: int
    task_count: int
    step_count: int
    cores: int


class StreamDeclarations(NamedTuple):
    """The declared tensors of a streaming kernel."""

    memory_plan: MemoryPlan
    stream: Stream
    gm_addresses: dict[str, int]
    ub_addresses: dict[str, int]
    unit_counts: list[int]  # for each core; a unit is one step of a task


def declare_stream(
    model: StreamingModel, tiling: ElementwiseTiling, cores: int
) -> StreamDeclarations:
    """Declare the tensors and queues for a legal `tiling`, on at most `cores` cores."""
    layout = model.get_layout(tiling.tile_elements)
    task_count, step_count = model.get_schedule(layout)
    cores = min(cores, max(task_count, 1))
    memory_plan = MemoryPlan(model.platform, vector_cores=cores)
    roles: dict[str, TensorRole] = dict.fromkeys(model.input_dtypes, "input")
    roles[model.output_name] = "output"
    ub_addresses, queues = declare_ub_buffers(memory_plan, model.list_ub_buffers(tiling), roles)
    gm_addresses = {
        name: memory_plan.declare_gm_tensor(
            name, dtype, _count_gm_elements(model, layout, name), roles[name]
        )
        for name, dtype in model.dtypes.items()
    }
    stream = Stream(
        loads=queues["input"],
        stores=queues["output"],
        input=gm_addresses["input"],
        output=gm_addresses[model.output_name],
        row_elements=layout.row_elements,
        tile_elements=layout.tile_elements,
        row_pitch=layout.row_pitch,
        tile_pitch=layout.tile_pitch,
        copy_multiple=layout.copy_multiple,
        task_count=task_count,
        step_count=step_count,
        cores=cores,
    )
    unit_counts = [share(task_count, cores, core)[1] * step_count for core in range(cores)]
    return StreamDeclarations(memory_plan, stream, gm_addresses, ub_addresses, unit_counts)


def _count_gm_elements(model: StreamingModel, layout: OutputLayout, name: str) -> int:
    if name == model.output_name or not model.element_count:
        return layout.padded_elements
    return count_padded_input_elements(layout)


class StreamingOperator[ProblemT, T: ElementwiseTiling](Operator[ProblemT, T]):
    """An operator whose tiling, padding and roofline follow from a `StreamingModel`."""

    @abstractmethod
    def make_model(self, problem: ProblemT, platform: Platform) -> StreamingModel:
        """Return the model of the kernel for `problem`."""

    @abstractmethod
    def compute_error_scale(
        self, problem: ProblemT, inputs: Mapping[str, Array], output: Array
    ) -> Array:
        """Return s such that float32 arithmetic is within 2 ** -22 * s of the exact `output`."""

    def get_max_core_count(self, problem: ProblemT, platform: Platform) -> int:
        self.make_model(problem, platform).validate_platform(self.get_display_name(problem))
        return platform.vector_cores

    def make_search_space(
        self, problem: ProblemT, context: SearchContext
    ) -> StreamingSpace[ProblemT, T]:
        model = self.make_model(problem, context.platform)
        return StreamingSpace(problem, context, model, self.tiling_type)

    def get_gm_operands(
        self, problem: ProblemT, tiling: T, platform: Platform
    ) -> dict[str, Operand]:
        tensors = _find_padded_tensors(self.make_model(problem, platform), tiling)
        return pad_operands(self.get_operands(problem), tensors)

    def get_notes(self, problem: ProblemT, tiling: T, platform: Platform) -> tuple[str, ...]:
        tensors = _find_padded_tensors(self.make_model(problem, platform), tiling)
        return get_padding_notes(tensors, platform)

    def get_roofline_inputs(self, problem: ProblemT, platform: Platform) -> RooflineInputs:
        model = self.make_model(problem, platform)
        return RooflineInputs(
            useful_macs=0,
            compute_cycles=model.compute_min_vector_cycles(model.element_count),
            read_bytes=model.element_count * model.count_element_bytes(model.input_dtypes),
            written_bytes=model.element_count * model.count_element_bytes([model.output_name]),
        )

    def sum_squared_terms(self, problem: ProblemT, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Return the squared error scale, which `compare_values` treats as the terms' 2-norm."""
        ((name, output),) = self.compute_reference(problem, inputs).items()
        scale = np.nan_to_num(self.compute_error_scale(problem, inputs, output))
        return {name: np.asarray(np.minimum(scale, float(np.finfo(np.float32).max)) ** 2)}


def _find_padded_tensors(
    model: StreamingModel, tiling: ElementwiseTiling
) -> Iterator[PaddedTensor]:
    layout = model.get_layout(tiling.tile_elements)
    for name in model.dtypes:
        if padding_elements := _count_gm_elements(model, layout, name) - model.element_count:
            has_gaps = name == model.output_name and layout.has_gaps
            yield PaddedTensor(name, padding_elements, layout if has_gaps else None)
