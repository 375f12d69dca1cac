"""The operators for the forward convolution and its two gradients."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Literal

import attrs

from cubesim.kernels.conv import reference
from cubesim.kernels.conv.fprop_dgrad import kernel as fprop_dgrad_kernel
from cubesim.kernels.conv.tile_lookup import describe_fprop_dgrad_tile, describe_wgrad_tile
from cubesim.kernels.conv.wgrad import kernel as wgrad_kernel
from cubesim.kernels.formats import conv_layouts
from cubesim.kernels.operator import (
    Operand,
    Operator,
    RooflineInputs,
    make_search_context,
    make_transposed_operand,
)
from cubesim.platforms.dtypes import get_element_bytes
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.integer_math import round_up
from cubesim.platforms.support.validators import Shape
from cubesim.simulator.jit.records import Array
from cubesim.simulator.program.batches import Program
from cubesim.tiling.base import AnyProblem, TilingOrigin
from cubesim.tiling.cann import constraints
from cubesim.tiling.cann.default import list_vendor_tilings
from cubesim.tiling.cann.defects import find_known_defects
from cubesim.tiling.cann.exportable import get_custom_kernel_notes
from cubesim.tiling.conv.problem import (
    Conv3d,
    Conv3dBackpropFilter,
    Conv3dBackpropInput,
    Convolution,
)
from cubesim.tiling.conv.search_space.fprop_dgrad import make_fprop_dgrad_space
from cubesim.tiling.conv.search_space.wgrad import WgradSpace
from cubesim.tiling.conv.tiling import (
    Conv3dBackpropFilterTiling,
    Conv3dBackpropInputTiling,
    Conv3dTiling,
    ConvTiling,
    FpropDgradTiling,
)
from cubesim.tiling.cube.constraints import require_cube
from cubesim.tiling.elementwise.problem import Add
from cubesim.tiling.search.default import select_fastest_tiling
from cubesim.tiling.search.space import SearchContext, SearchSpace

type TensorSymbol = Literal["x", "w", "y"]  # of the forward pass y = conv(x, w)

_SPATIAL_AXES = "DHW"
_TENSOR_SYMBOLS: dict[str, TensorSymbol] = {
    "input": "x",
    "grad_input": "x",
    "weight": "w",
    "grad_weight": "w",
    "output": "y",
    "grad_output": "y",
}


class _ConvOperator[TilingT: ConvTiling](Operator[Convolution, TilingT]):
    """An operator that computes one of the tensors x, w and y from the other two."""

    input_names: tuple[str, str]
    output_name: str
    build_kernel: Callable[..., Program]
    formula: Callable[..., Array]
    pass_types: tuple[type[AnyProblem], ...] = ()  # forward, dgrad and wgrad of a layer

    def get_max_core_count(self, problem: Convolution, platform: Platform) -> int:
        require_cube(problem.dtype, platform)
        return platform.cube_cores

    def choose_default_tiling(
        self, problem: Convolution, platform: Platform, cores: int
    ) -> tuple[TilingT, TilingOrigin]:
        if tilings := list_vendor_tilings(problem, platform, cores):
            vendor_tiling = tilings[0]
            if len(tilings) > 1:
                context = make_search_context(
                    self.get_roofline_inputs(problem, platform), platform, cores
                )
                vendor_tiling = select_fastest_tiling(
                    self.make_search_space(problem, context), tilings
                )
            assert isinstance(vendor_tiling, self.tiling_type)
            return vendor_tiling, "vendor"
        tiling, origin = super().choose_default_tiling(problem, platform, cores)
        constraints.validate_tiling(problem, tiling, platform)
        return tiling, origin

    def build_program(
        self, problem: Convolution, tiling: TilingT, platform: Platform, cores: int
    ) -> Program:
        constraints.validate_tiling(problem, tiling, platform)
        return self.build_kernel(problem, tiling, platform, cores)

    def get_inputs(self, problem: Convolution) -> Mapping[str, Operand]:
        return {name: _make_operand(problem, name) for name in self.input_names}

    def get_outputs(self, problem: Convolution) -> Mapping[str, Operand]:
        return {self.output_name: _make_operand(problem, self.output_name)}

    def get_roofline_inputs(self, problem: Convolution, platform: Platform) -> RooflineInputs:
        (batch, cin), (cout, group_cin) = problem.input_shape[:2], problem.weight_shape[:2]
        usage, macs = problem.usage, problem.useful_macs
        used_elements = {
            "x": batch * cin * math.prod(axis.inputs for axis in usage),
            "w": min(batch, 1) * cout * group_cin * math.prod(axis.taps for axis in usage),
            "y": batch * cout * math.prod(axis.outputs for axis in usage),
        }
        read_elements = sum(used_elements[_TENSOR_SYMBOLS[name]] for name in self.input_names)
        output = _make_operand(problem, self.output_name)
        return RooflineInputs(
            useful_macs=macs,
            compute_cycles=macs / platform.cube_macs_per_cycle(problem.dtype, problem.hf32),
            read_bytes=read_elements * get_element_bytes(problem.dtype),
            written_bytes=math.prod(output.shape) * get_element_bytes(output.dtype),
        )

    def get_file_formats(self, problem: Convolution, name: str) -> dict[str, Operand]:
        operand, is_weight = _make_operand(problem, name), _TENSOR_SYMBOLS[name] == "w"
        spatial = _SPATIAL_AXES[2 - len(operand.shape) :]
        orders = [f"NC{spatial}", f"N{spatial}C", *[f"{spatial}CN"] * is_weight]
        formats = {
            order: make_transposed_operand(
                operand.shape, operand.dtype, [orders[0].index(axis) for axis in order]
            )
            for order in orders
        }
        blocked = ["FRACTAL_Z_3D", "FRACTAL_Z"] if is_weight else ["NDC1HWC0", "NC1HWC0"]
        if spatial == _SPATIAL_AXES:
            del blocked[1]  # the 2D name
        return {"ND": formats[orders[0]], **formats, **dict.fromkeys(blocked, operand)}

    def get_training_passes(self, problem: Convolution) -> dict[str, AnyProblem]:
        fields = attrs.asdict(problem, recurse=False)
        passes = zip(("forward", "dgrad", "wgrad"), self.pass_types, strict=False)
        return {name: problem_type(**fields) for name, problem_type in passes}

    def get_image_count(self, problem: Convolution) -> int:
        return problem.input_shape[0]

    def scale_batch(self, problem: Convolution, scale: Callable[[int], int]) -> Convolution:
        batch, *image_shape = problem.input_shape
        return attrs.evolve(problem, input_shape=(scale(batch), *image_shape))

    def get_conversion_problems(self, problem: Convolution) -> dict[str, Add]:
        """Model a conversion as one elementwise pass, with its transposes hidden by its copies."""
        if not problem.input_shape[0]:
            return {}
        return {
            name: Add(
                input0_shape=_get_padded_shape(problem, name, operand.shape),
                input1_shape=(),
                dtype=operand.dtype,
            )
            for name, operand in self.get_operands(problem).items()
        }

    def compute_reference(
        self, problem: Convolution, inputs: Mapping[str, Array]
    ) -> dict[str, Array]:
        factors = (inputs[name] for name in self.input_names)
        return {self.output_name: self.formula(problem, *factors)}

    def sum_squared_terms(
        self, problem: Convolution, inputs: Mapping[str, Array]
    ) -> dict[str, Array]:
        factors = (inputs[name] for name in self.input_names)
        return {self.output_name: self.formula(problem, *factors, exponent=2)}

    def compute_terms(
        self, problem: Convolution, inputs: Mapping[str, Array], output: str, index: Shape
    ) -> Array:
        left, right = (inputs[name] for name in self.input_names)
        if output == "grad_weight":
            return reference.compute_weight_terms(problem, left, right, index)
        is_forward = output == "output"
        return reference.compute_image_terms(problem, left, right, index, is_forward=is_forward)

    def count_terms_per_element(self, problem: Convolution, output: str) -> int:
        cout, group_cin, *taps = problem.weight_shape
        return {
            "x": cout // problem.groups * math.prod(taps),
            "w": math.prod(problem.output_shape) // cout,
            "y": group_cin * math.prod(taps),
        }[_TENSOR_SYMBOLS[output]]

    def get_notes(
        self, problem: Convolution, tiling: TilingT, platform: Platform
    ) -> tuple[str, ...]:
        if not platform.has_vendor_conv_tiler:  # every note concerns the vendor's kernels
            return ()
        return (
            *get_custom_kernel_notes(problem, tiling),
            *find_known_defects(problem, tiling),
            *constraints.get_capacity_warnings(problem, tiling, platform),
        )


def _make_operand(problem: Convolution, name: str) -> Operand:
    symbol, groups, c0 = _TENSOR_SYMBOLS[name], problem.groups, problem.geometry.c0
    if symbol == "w":
        shape = problem.weight_shape
        pack = partial(conv_layouts.to_fractal_z_3d, groups=groups, c0=c0)
        unpack = partial(conv_layouts.from_fractal_z_3d, shape=shape, groups=groups, c0=c0)
    else:
        shape = problem.input_shape if symbol == "x" else problem.output_shape
        pack = partial(conv_layouts.to_ndc1hwc0)
        unpack = partial(conv_layouts.from_ndc1hwc0, shape=shape)
    dtype = "float32" if name == "grad_weight" else problem.dtype
    return Operand(shape, dtype, pack, unpack, is_blocked=True)


def _get_padded_shape(problem: Convolution, name: str, shape: Shape) -> Shape:
    """Return a shape with as many elements as operand `name` has in its blocked format."""
    c0 = problem.geometry.c0
    if _TENSOR_SYMBOLS[name] == "w":
        return conv_layouts.count_fractal_z_3d_elements(shape, problem.groups, c0) // c0, c0
    return shape[0], round_up(shape[1], c0), *shape[2:]


class _FpropDgradOperator[TilingT: FpropDgradTiling](_ConvOperator[TilingT]):
    build_kernel = staticmethod(fprop_dgrad_kernel.build_program)

    def make_search_space(
        self, problem: Convolution, context: SearchContext
    ) -> SearchSpace[Convolution, ConvTiling]:
        return make_fprop_dgrad_space(problem, context)

    def describe_tile(self, problem: Convolution, tiling: TilingT, index: Shape) -> str:
        return describe_fprop_dgrad_tile(problem, tiling, index)


class FpropOperator(_FpropDgradOperator[Conv3dTiling]):
    """The forward convolution."""

    tiling_type = Conv3dTiling
    input_names, output_name = ("input", "weight"), "output"
    formula = staticmethod(reference.compute_output)
    pass_types = (Conv3d, Conv3dBackpropInput, Conv3dBackpropFilter)


class DgradOperator(_FpropDgradOperator[Conv3dBackpropInputTiling]):
    """The input gradient, which is also the forward pass of a transposed convolution."""

    tiling_type = Conv3dBackpropInputTiling
    input_names, output_name = ("grad_output", "weight"), "grad_input"
    formula = staticmethod(reference.compute_grad_input)
    pass_types = (Conv3dBackpropInput, Conv3d, Conv3dBackpropFilter)
    is_exportable = True


class WgradOperator(_ConvOperator[Conv3dBackpropFilterTiling]):
    """The filter gradient."""

    tiling_type = Conv3dBackpropFilterTiling
    input_names, output_name = ("grad_output", "input"), "grad_weight"
    build_kernel = staticmethod(wgrad_kernel.build_program)
    formula = staticmethod(reference.compute_grad_weight)
    is_exportable = True

    def make_search_space(
        self, problem: Convolution, context: SearchContext
    ) -> SearchSpace[Convolution, ConvTiling]:
        return WgradSpace.make_space(problem, context)

    def describe_tile(
        self, problem: Convolution, tiling: Conv3dBackpropFilterTiling, index: Shape
    ) -> str:
        return describe_wgrad_tile(problem, tiling, index)

    def estimate_unpack_time_us(self, problem: Convolution, platform: Platform) -> float:
        """Return the cost of the library's per-element FRACTAL_Z_3D unpacking, absent in 2D."""
        if problem.geometry.depth.input == 1 or not problem.input_shape[0]:
            return 0.0
        elements = math.prod(problem.weight_shape)
        cycles = elements * platform.filter_unpack_cycles / platform.vector_cores
        return platform.filter_unpack_us + cycles / platform.clock_mhz
