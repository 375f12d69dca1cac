"""The matmul operator."""

import math
from collections.abc import Callable, Mapping
from itertools import product
from typing import NamedTuple

import attrs
import numpy as np

from cubesim.kernels.formats.host_arrays import CHUNK_ELEMENTS, compute_power, iterate_chunks
from cubesim.kernels.matmul import kernel
from cubesim.kernels.matmul.epilogue import BIAS_PADDING
from cubesim.kernels.operator import (
    Operand,
    Operator,
    RooflineInputs,
    make_nz_operand,
    make_row_major_operand,
)
from cubesim.platforms.dtypes import get_element_bytes
from cubesim.platforms.platform import Platform
from cubesim.simulator.jit.records import Array
from cubesim.simulator.program.batches import Program
from cubesim.tiling.base import AnyProblem
from cubesim.tiling.cube.constraints import require_cube, require_result_dtype
from cubesim.tiling.matmul import constraints
from cubesim.tiling.matmul.problem import Matmul, MatrixFormat
from cubesim.tiling.matmul.search_space import MatmulSpace
from cubesim.tiling.matmul.storage import describe_conversions, get_stored_problem
from cubesim.tiling.matmul.tiling import MatmulTiling
from cubesim.tiling.search.space import SearchContext
lazy from cubesim.kernels.elementwise.unary_operators import compute_gelu
lazy from cubesim.kernels.matmul import fused, gelu

_CHUNK_EXTENT = math.isqrt(CHUNK_ELEMENTS)


class MatmulOperator(Operator[Matmul, MatmulTiling]):
    tiling_type = MatmulTiling

    def get_max_core_count(self, problem: Matmul, platform: Platform) -> int:
        require_cube(problem.dtype, platform)
        require_result_dtype(problem.c_dtype, platform)
        constraints.require_epilogue(problem, platform)
        if problem.activation == "gelu":
            return constraints.count_core_pairs(platform)
        return platform.cube_cores

    def count_total_cores(self, problem: Matmul, platform: Platform, cores: int) -> int:
        paired_cores = platform.vector_cores_per_cube_core if problem.activation == "gelu" else 0
        return cores * (1 + paired_cores)

    def build_program(
        self, problem: Matmul, tiling: MatmulTiling, platform: Platform, cores: int
    ) -> Program:
        stored = get_stored_problem(problem, platform)
        constraints.validate_tiling(stored, tiling, platform)
        if problem.activation == "gelu":
            return gelu.build_program(stored, tiling, platform, cores)
        if problem.bias or problem.activation:
            return fused.build_program(stored, tiling, platform, cores)
        return kernel.build_program(stored, tiling, platform, cores)

    def make_search_space(self, problem: Matmul, context: SearchContext) -> MatmulSpace:
        return MatmulSpace(get_stored_problem(problem, context.platform), context)

    def get_inputs(self, problem: Matmul) -> Mapping[str, Operand]:
        inputs = {
            "a": _make_operand(problem.a_shape, problem.dtype, problem.format_a),
            "b": _make_operand(problem.b_shape, problem.dtype, problem.format_b),
        }
        if problem.bias:
            inputs["bias"] = make_row_major_operand((problem.n,), problem.bias_dtype)
        return inputs

    def get_outputs(self, problem: Matmul) -> Mapping[str, Operand]:
        return {"c": make_row_major_operand(problem.c_shape, problem.c_dtype)}

    def get_gm_operands(
        self, problem: Matmul, tiling: MatmulTiling, platform: Platform
    ) -> dict[str, Operand]:
        stored = get_stored_problem(problem, platform)
        operands = self.get_operands(stored)
        if stored.transpose_a != problem.transpose_a:
            operands["a"] = _add_transposition(operands["a"], problem.a_shape)
        operands["b"] = _add_padding(operands["b"], problem.b_shape)
        operands["c"] = _add_padding(operands["c"], problem.c_shape)
        if problem.bias:
            padded = make_row_major_operand((stored.n + BIAS_PADDING,), problem.bias_dtype)
            operands["bias"] = _add_padding(padded, (problem.n,))
        return operands

    def get_notes(
        self, problem: Matmul, tiling: MatmulTiling, platform: Platform
    ) -> tuple[str, ...]:
        return describe_conversions(problem, platform)

    def get_roofline_inputs(self, problem: Matmul, platform: Platform) -> RooflineInputs:
        macs = math.prod(problem.c_shape) * problem.k
        read_elements = math.prod(problem.a_shape) + math.prod(problem.b_shape)
        bias_elements = problem.n if problem.bias and macs else 0
        return RooflineInputs(
            useful_macs=macs,
            compute_cycles=macs / platform.cube_macs_per_cycle(problem.dtype, problem.hf32),
            read_bytes=read_elements * get_element_bytes(problem.dtype)
            + bias_elements * get_element_bytes(problem.bias_dtype),
            written_bytes=math.prod(problem.c_shape) * get_element_bytes(problem.c_dtype),
        )

    def get_training_passes(self, problem: Matmul) -> dict[str, AnyProblem]:
        """Return the gradients of `a` (dgrad) and `b` (wgrad), each stored like its operand."""
        if problem.dtype == "int8":
            return {"forward": problem}
        m, n, k, grad = problem.m, problem.n, problem.k, _Storage(is_transposed=False)
        a = _Storage(problem.transpose_a, problem.format_a)
        b = _Storage(problem.transpose_b, problem.format_b)
        if a.is_transposed:
            dgrad = _derive_product(problem, (k, m, n), b, grad.transpose())
        else:
            dgrad = _derive_product(problem, (m, k, n), grad, b.transpose())
        if b.is_transposed:
            wgrad = _derive_product(problem, (n, k, m), grad.transpose(), a)
        else:
            wgrad = _derive_product(problem, (k, n, m), a.transpose(), grad)
        return {"forward": problem, "dgrad": dgrad, "wgrad": wgrad}

    def scale_batch(self, problem: Matmul, scale: Callable[[int], int]) -> Matmul:
        if problem.batch is None:
            return attrs.evolve(problem, m=scale(problem.m))
        return attrs.evolve(problem, batch=scale(problem.batch))

    def compute_reference(self, problem: Matmul, inputs: Mapping[str, Array]) -> dict[str, Array]:
        c = _sum_products(problem, inputs, exponent=1)
        if problem.activation:
            for chunk in iterate_chunks(c.shape):
                c[chunk] = _compute_activation(problem, c[chunk])
        return {"c": c}

    def sum_squared_terms(self, problem: Matmul, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return {"c": _sum_products(problem, inputs, exponent=2)}

    def compute_terms(
        self, problem: Matmul, inputs: Mapping[str, Array], output: str, index: tuple[int, ...]
    ) -> Array:
        """Scale the terms by the activation's gain, so that they sum to the output."""
        a, b = _get_factors(problem, inputs)
        batch, (row, column) = index[:-2], index[-2:]
        terms = np.ravel(np.multiply(a[batch][row], b[batch][:, column], dtype=np.float32))
        if problem.bias:
            terms = np.insert(terms, 0, inputs["bias"][column])
        if problem.activation and (total := terms.sum(dtype=np.float64)):
            terms *= _compute_activation(problem, np.asarray(total)) / total
        return terms

    def count_terms_per_element(self, problem: Matmul, output: str) -> int:
        return problem.k + problem.bias

    def describe_tile(self, problem: Matmul, tiling: MatmulTiling, index: tuple[int, ...]) -> str:
        *matrix, row, column = index
        task_row = row % (tiling.task_m or tiling.base_m)
        task_column = column % (tiling.task_n or tiling.base_n)
        return (
            f"the tile that starts at row {row - task_row % tiling.base_m}, column "
            f"{column - task_column % tiling.base_n}"
            + (f" of matrix {matrix[0]}" if matrix else "")
        )


def _get_factors(problem: Matmul, inputs: Mapping[str, Array]) -> tuple[Array, Array]:
    """Return views of a as [batch, m, k] and b as [batch, k, n], if c has a batch axis."""
    a = inputs["a"].mT if problem.transpose_a else inputs["a"]
    b = inputs["b"].mT if problem.transpose_b else inputs["b"]
    batch = problem.c_shape[:-2]
    return np.broadcast_to(a, batch + a.shape[-2:]), np.broadcast_to(b, batch + b.shape[-2:])


def _compute_activation(problem: Matmul, sums: Array) -> Array:
    return np.asarray(np.maximum(sums, 0) if problem.activation == "relu" else compute_gelu(sums))


def _sum_products(problem: Matmul, inputs: Mapping[str, Array], exponent: int) -> Array:
    """Sum the products and the bias, each raised to `exponent`, in float64 chunks."""
    a, b = _get_factors(problem, inputs)
    c = np.zeros(problem.c_shape)
    if problem.bias:
        c += compute_power(inputs["bias"], exponent)
    row_count, column_count = (min(max(extent, 1), _CHUNK_EXTENT) for extent in c.shape[-2:])
    k_step = CHUNK_ELEMENTS // max(row_count, column_count)
    matrix_count = k_step // max(problem.k, min(row_count, column_count))
    for batch, (rows,), (columns,), (k,) in product(
        iterate_chunks(c.shape[:-2], matrix_count),
        iterate_chunks((problem.m,), row_count),
        iterate_chunks((problem.n,), column_count),
        iterate_chunks((problem.k,), k_step),
    ):
        left = compute_power(a[*batch, rows, k], exponent)
        c[*batch, rows, columns] += left @ compute_power(b[*batch, k, columns], exponent)
    return c


def _make_operand(shape: tuple[int, ...], dtype: str, matrix_format: MatrixFormat) -> Operand:
    return (make_row_major_operand if matrix_format == "ND" else make_nz_operand)(shape, dtype)


def _add_transposition(stored: Operand, shape: tuple[int, ...]) -> Operand:
    """Return an operand of `shape` whose matrices GM holds transposed, as `stored`."""
    return stored._replace(
        shape=shape,
        pack=lambda array: stored.pack(array.mT),
        unpack=lambda flat: stored.unpack(flat).mT,
    )


def _add_padding(stored: Operand, shape: tuple[int, ...]) -> Operand:
    """Return an operand of `shape` that GM holds as `stored`, with trailing zeros on every axis."""
    if shape == stored.shape:
        return stored
    widths = [(0, padded - extent) for padded, extent in zip(stored.shape, shape, strict=True)]
    return stored._replace(
        shape=shape,
        pack=lambda array: stored.pack(np.pad(array, widths)),
        unpack=lambda flat: stored.unpack(flat)[*map(slice, shape)].copy(),
    )


class _Storage(NamedTuple):
    """How GM stores a matrix."""

    is_transposed: bool
    format: MatrixFormat = "ND"

    def transpose(self) -> _Storage:
        return _Storage(not self.is_transposed, self.format)


def _derive_product(
    forward: Matmul, extents: tuple[int, int, int], a: _Storage, b: _Storage
) -> Matmul:
    """Return `forward` with other (m, n, k) `extents` and operand storage."""
    m, n, k = extents
    return attrs.evolve(
        forward, m=m, n=n, k=k, out_dtype=None, bias=False, activation=None,
        transpose_a=a.is_transposed, format_a=a.format,
        transpose_b=b.is_transposed, format_b=b.format,
    )  # fmt: skip
