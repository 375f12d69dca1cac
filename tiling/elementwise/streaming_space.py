"""The search space of a streaming kernel."""

from cubesim.platforms.support.integer_math import ceil_div
from cubesim.tiling.elementwise.streaming import StreamingModel
from cubesim.tiling.elementwise.tiling import ElementwiseTiling
from cubesim.tiling.elementwise.vector_space import VectorSpace
from cubesim.tiling.search.cost_model.vector_pipeline import VectorWorkload
from cubesim.tiling.search.space import SearchContext


class StreamingSpace[ProblemT, T: ElementwiseTiling](VectorSpace[ProblemT, T]):
    """The tilings of the kernel that `model` describes."""

    def __init__(
        self, problem: ProblemT, context: SearchContext, model: StreamingModel, tiling_type: type[T]
    ) -> None:
        self.tiling_type, self._model = tiling_type, model
        self.element_count, self.block_elements = model.element_count, model.block_elements
        self.tile_multiples, self.reserved_bytes = model.list_tile_multiples(), model.reserved_bytes
        super().__init__(problem, context)

    def validate_tiling(self, tiling: T) -> None:
        self._model.validate_tiling(tiling)

    def compute_ub_bytes(self, tiling: T) -> int:
        return self._model.compute_ub_bytes(tiling)

    def count_used_elements(self, tile_elements: int) -> int:
        return self._model.get_layout(tile_elements).tile_elements

    def describe_workload(self, tile_elements: int) -> VectorWorkload[float]:
        model, layout = self._model, self._model.get_layout(tile_elements)
        task_count, step_count = model.get_schedule(layout)
        core_count = min(max(task_count, 1), self.context.cores)
        return VectorWorkload(
            core_count=core_count,
            core_tile_count=ceil_div(task_count, core_count) * step_count,
            read_bytes=layout.tile_elements * model.count_element_bytes(model.input_dtypes),
            written_bytes=layout.tile_elements * model.count_element_bytes([model.output_name]),
            copy_count=len(model.dtypes),
            operation_count=len(model.steps),
            vector_cycles=model.estimate_vector_cycles(layout),
            min_cycles=model.compute_min_vector_cycles(model.element_count) / core_count,
            reduction_cycles=0,
        )
