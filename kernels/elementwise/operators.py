"""The operators for the elementwise problems and their gradients."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from cubesim.kernels.elementwise import kernel
from cubesim.kernels.elementwise.padding import find_padded_tensors, get_padding_notes, pad_operands
from cubesim.kernels.formats.host_arrays import compute_power, iterate_chunks
from cubesim.kernels.operator import Operand, Operator, RooflineInputs
from cubesim.platforms.dtypes import DTYPES, get_element_bytes
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.validators import Shape
from cubesim.simulator.instructions.vector_ops import ADD, GE, GT, LE, LT, MAX, MIN, MUL, SUB
from cubesim.simulator.jit.records import Array
from cubesim.simulator.program.batches import Program
from cubesim.tiling.elementwise import constraints
from cubesim.tiling.elementwise import problem as problems
from cubesim.tiling.elementwise.chip_rules import get_chip_rules
from cubesim.tiling.elementwise.problem import Elementwise
from cubesim.tiling.elementwise.search_space import ElementwiseSpace
from cubesim.tiling.elementwise.tiling import ElementwiseTiling
from cubesim.tiling.search.space import SearchContext

_NUMPY_FUNCTIONS: dict[int, Callable[[Array, Array], Array]] = {
    ADD: np.add,
    SUB: np.subtract,
    MUL: np.multiply,
    MAX: np.maximum,
    MIN: np.minimum,
    LT: np.less,
    LE: np.less_equal,
    GT: np.greater,
    GE: np.greater_equal,
}
# For each gradient's comparison, the one under which that gradient is zero if ties are split.
_ZERO_COMPARISONS: dict[int, int] = {GT: LT, GE: LT, LT: GT, LE: GT}


class ElementwiseOperator(Operator[Elementwise, ElementwiseTiling]):
    """Takes one vector operation or, for a gradient, the comparisons that route dy to dx0, dx1."""

    tiling_type = ElementwiseTiling

    def __init__(self, *operations: int) -> None:
        self._operations = operations[0], operations[-1]

    def _get_operations(self, problem: Elementwise) -> tuple[int, int]:
        first, second = self._operations
        if problem.splits_ties:
            return _ZERO_COMPARISONS[first], _ZERO_COMPARISONS[second]
        return first, second

    def get_max_core_count(self, problem: Elementwise, platform: Platform) -> int:
        constraints.require_vector_unit(problem, platform)
        return 1 if problem.is_resident else platform.vector_cores

    def build_program(
        self, problem: Elementwise, tiling: ElementwiseTiling, platform: Platform, cores: int
    ) -> Program:
        constraints.validate_tiling(problem, tiling, platform)
        return kernel.build_program(problem, self._get_operations(problem), tiling, platform, cores)

    def make_search_space(self, problem: Elementwise, context: SearchContext) -> ElementwiseSpace:
        return ElementwiseSpace(problem, context)

    def get_inputs(self, problem: Elementwise) -> Mapping[str, Operand]:
        operands = {
            name: make_operand(shape, problem.dtype) for name, shape in problem.input_shapes.items()
        }
        # Rounding is monotonic, so it commutes with Maximum and Minimum, but not with a gradient.
        if problem.is_gradient:
            comparisons = tuple(
                _NUMPY_FUNCTIONS[operation] for operation in self._get_operations(problem)
            )
            for name in ("input0", "input1"):
                operands[name] = operands[name]._replace(comparisons=comparisons)
        return operands

    def get_outputs(self, problem: Elementwise) -> Mapping[str, Operand]:
        return {
            name: make_operand(shape, problem.dtype)
            for name, shape in problem.output_shapes.items()
        }

    def get_gm_operands(
        self, problem: Elementwise, tiling: ElementwiseTiling, platform: Platform
    ) -> dict[str, Operand]:
        tensors = find_padded_tensors(problem, tiling, platform)
        return pad_operands(self.get_operands(problem), tensors)

    def get_notes(
        self, problem: Elementwise, tiling: ElementwiseTiling, platform: Platform
    ) -> tuple[str, ...]:
        return get_padding_notes(find_padded_tensors(problem, tiling, platform), platform)

    def get_roofline_inputs(self, problem: Elementwise, platform: Platform) -> RooflineInputs:
        """Count one operation per element or, for a gradient, two compares and two selects."""
        elements, element_bytes = math.prod(problem.output_shape), get_element_bytes(problem.dtype)
        lane_bytes = get_element_bytes(get_chip_rules(problem, platform).compute_dtype)
        computed_bytes = elements * (
            2 * (lane_bytes + element_bytes) if problem.is_gradient else lane_bytes
        )
        moved_bytes = 0 if problem.is_resident else element_bytes
        read_elements, written_elements = (
            sum(problem.tensor_elements[name] for name in names)
            for names in (problem.input_shapes, problem.output_shapes)
        )
        return RooflineInputs(
            useful_macs=0,
            compute_cycles=computed_bytes / platform.vector_repeat_bytes,
            read_bytes=read_elements * moved_bytes if elements else 0,
            written_bytes=written_elements * moved_bytes,
        )

    def compute_reference(
        self, problem: Elementwise, inputs: Mapping[str, Array]
    ) -> dict[str, Array]:
        return self._sum_terms(problem, inputs, exponent=1)

    def sum_squared_terms(
        self, problem: Elementwise, inputs: Mapping[str, Array]
    ) -> dict[str, Array]:
        return self._sum_terms(problem, inputs, exponent=2)

    def compute_terms(
        self, problem: Elementwise, inputs: Mapping[str, Array], output: str, index: Shape
    ) -> Array:
        shape = _pad_shape(problem.output_shapes[output], len(problem.output_shape))
        positions = (0,) * (len(shape) - len(index)) + index
        region = tuple(
            slice(None) if extent == 1 else slice(position, position + 1)
            for position, extent in zip(positions, shape, strict=True)
        )
        return self._evaluate_terms(problem, inputs, output, region, np.float32).ravel()

    def _sum_terms(
        self, problem: Elementwise, inputs: Mapping[str, Array], exponent: int
    ) -> dict[str, Array]:
        """Sum each output's terms raised to `exponent` in float64, one chunk at a time."""
        outputs = {name: np.zeros(shape) for name, shape in problem.output_shapes.items()}
        for name, output in outputs.items():
            sums = output.reshape(_pad_shape(output.shape, len(problem.output_shape)))
            broadcast_axes = tuple(axis for axis, extent in enumerate(sums.shape) if extent == 1)
            for chunk in iterate_chunks(problem.output_shape):
                terms = self._evaluate_terms(problem, inputs, name, chunk, np.float64)
                target = tuple(
                    slice(None) if axis in broadcast_axes else axis_slice
                    for axis, axis_slice in enumerate(chunk)
                )
                sums[target] += compute_power(terms, exponent).sum(broadcast_axes, keepdims=True)
        return outputs

    def _evaluate_terms(
        self,
        problem: Elementwise,
        inputs: Mapping[str, Array],
        output: str,
        region: tuple[slice, ...],
        dtype: type[np.floating],
    ) -> Array:
        """Return the terms of `output` within `region` of the broadcast shape."""
        values = {
            name: np.asarray(np.broadcast_to(array, problem.output_shape)[region], dtype)
            for name, array in inputs.items()
        }
        operation = self._get_operations(problem)[list(problem.output_shapes).index(output)]
        terms = _NUMPY_FUNCTIONS[operation](values["input0"], values["input1"])
        if problem.splits_ties:
            half_dy = np.asarray(values["dy"] / 2).astype(DTYPES[problem.dtype]).astype(dtype)
            is_tie = values["input0"] == values["input1"]
            return np.where(terms, 0, np.where(is_tie, half_dy, values["dy"]))
        return np.where(terms, values["dy"], 0) if problem.is_gradient else terms

    def count_terms_per_element(self, problem: Elementwise, output: str) -> int:
        return math.prod(problem.output_shape) // max(problem.tensor_elements[output], 1)


def make_operand(shape: Shape, dtype: str) -> Operand:
    """Return a row-major operand. `unpack` drops the block padding of a UB-resident tensor."""
    elements = math.prod(shape)
    return Operand(shape, dtype, np.ascontiguousarray, lambda flat: flat[:elements].reshape(shape))


def _pad_shape(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


ELEMENTWISE_OPERATORS: dict[type[Elementwise], ElementwiseOperator] = {
    problems.Add: ElementwiseOperator(ADD),
    problems.Sub: ElementwiseOperator(SUB),
    problems.Mul: ElementwiseOperator(MUL),
    problems.Maximum: ElementwiseOperator(MAX),
    problems.Minimum: ElementwiseOperator(MIN),
    problems.MaximumGrad: ElementwiseOperator(GT, LE),
    problems.MinimumGrad: ElementwiseOperator(LT, GE),
    problems.PrivateMaximumGrad: ElementwiseOperator(GT, LE),
}
