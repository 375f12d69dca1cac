"""Network layers, and the problem of each training pass."""

from collections.abc import Iterable, Sequence

import attrs

from cubesim.cases.case import normalize_name
from cubesim.kernels.built_in_operators import OPERATORS
from cubesim.kernels.registry import get_operator
from cubesim.parsing.names import match_name
from cubesim.platforms.support.errors import ProblemError, suggest_fix
from cubesim.platforms.support.validators import (
    make_converted_field,
    make_integer_field,
    validate_integer,
)
from cubesim.tiling.base import AnyProblem
from cubesim.tiling.conv.problem import Conv3d, Conv3dBackpropInput

PASSES = ("forward", "dgrad", "wgrad")
_REFERENCE_EXTENT = 1 << 30  # larger than any dilated filter


@attrs.frozen(kw_only=True)
class LeftOut:
    """A part of a network that is not simulated, and is excluded from every total.

    Attributes:
        name: The name of the layer or module.
        reason: Why it is not simulated.
    """

    name: str
    reason: str


def parse_pass_names(passes: str | Iterable[str]) -> tuple[str, ...]:
    """Return pass names in the order of PASSES, from a list or text such as "forward+wgrad"."""
    if isinstance(passes, str):
        passes = passes.translate(str.maketrans("+,;/", "    ")).split()
    if not isinstance(passes, Iterable) or not (tokens := list(passes)):
        raise ProblemError(f"passes must list some of {', '.join(PASSES)}, got {passes!r}")
    names = [match_name(token, PASSES) for token in tokens]
    if None in names:
        token = tokens[names.index(None)]
        raise ProblemError(f"{token!r} is not a pass; {suggest_fix(token, PASSES)}")
    return tuple(name for name in PASSES if name in names)


@attrs.frozen(kw_only=True)
class Layer:
    """One layer of a network.

    Attributes:
        name: One line of text.
        problem: The forward pass: a Matmul, a Conv3d or, for a transposed convolution, a
            Conv3dBackpropInput.
        passes: The passes to run, from "forward", "dgrad" and "wgrad".
        count: How many times the network runs the layer.

    Raises:
        ProblemError: A field is invalid.
    """

    name: str = make_converted_field(normalize_name)
    problem: AnyProblem
    passes: tuple[str, ...] = attrs.field(default=PASSES, converter=parse_pass_names)
    count: int = make_integer_field(ProblemError, 1)

    def __attrs_post_init__(self) -> None:
        operator = OPERATORS.get(type(self.problem))
        if operator is None or not operator.get_training_passes(self.problem):
            raise ProblemError(
                "a layer's problem is its forward pass: a Conv3d, a Conv3dBackpropInput or a "
                f"Matmul, got {type(self.problem).__name__}"
            )

    @property
    def problems(self) -> dict[str, AnyProblem]:
        """The problem of each pass, by name. An int8 layer has only a forward pass."""
        problems = get_operator(self.problem).get_training_passes(self.problem)
        return {name: problems[name] for name in self.passes if name in problems}


def make_transposed_convolution(
    *, input_shape: Sequence[int], output_padding: object = 0, **fields: object
) -> Conv3dBackpropInput:
    """Return the dgrad equal to PyTorch's ConvTranspose, with weight (Cin, Cout / groups, ...)."""
    reference = _make_reference_convolution(input_shape, fields)
    batch, channels, *input_extents = input_shape
    if channels != reference.weight_shape[0]:
        raise ProblemError(
            f"input_shape has {channels} channels, but weight_shape has "
            f"{reference.weight_shape[0]}; it starts with (Cin, Cout / groups)"
        )
    rank = len(input_extents)
    output_pads = (
        output_padding if isinstance(output_padding, tuple | list) else [output_padding] * rank
    )
    if len(output_pads) != rank:
        raise ProblemError(
            f"output_padding must be one integer or {rank} integers, got {output_padding!r}"
        )
    output_extents, padding = [], []
    for input_extent, output_pad, axis in zip(
        input_extents, output_pads, reference.axes[-rank:], strict=True
    ):
        input_extent = validate_integer(input_extent, "input_shape", 1, ProblemError)
        output_pad = validate_integer(output_pad, "output_padding", 0, ProblemError)
        # Output padding of a stride or more would add a window, so it reduces pad_after instead.
        pad_after = axis.pad_after - max(output_pad - axis.stride + 1, 0)
        if output_pad >= max(axis.stride, axis.dilation) or pad_after < 0:
            raise ProblemError(
                f"output_padding={output_pad} must be below the stride or, with a larger dilation, "
                "below the stride plus the padding"
            )
        span = (input_extent - 1) * axis.stride + axis.effective_kernel_size + output_pad
        output_extents.append(span - axis.pad_before - axis.pad_after)
        padding.append((axis.pad_before, pad_after))
    if min(output_extents) < 1:
        raise ProblemError(f"padding={reference.padding} leaves no output; reduce it")
    fields["input_shape"] = (batch, reference.input_shape[1], *output_extents)
    return _construct_problem(Conv3dBackpropInput, fields | {"padding": padding})


def _make_reference_convolution(input_shape: Sequence[int], fields: dict[str, object]) -> Conv3d:
    """Validate and normalize `fields` by building a Conv3d whose input fits any filter."""
    weight_shape = fields["weight_shape"]
    if not (
        isinstance(input_shape, tuple | list)
        and isinstance(weight_shape, tuple | list)
        and 3 <= len(input_shape) == len(weight_shape)
    ):
        raise ProblemError(
            "a transposed convolution needs an input_shape (N, Cin, D, H, W) and a weight_shape "
            f"(Cin, Cout / groups, kD, kH, kW) of equal rank, got {input_shape} and {weight_shape}"
        )
    channels = validate_integer(weight_shape[1], "weight_shape", 1, ProblemError)
    groups = validate_integer(fields.get("groups", 1), "groups", 1, ProblemError)
    input_extents = [_REFERENCE_EXTENT] * (len(input_shape) - 2)
    return _construct_problem(
        Conv3d, fields | {"input_shape": (1, channels * groups, *input_extents)}
    )


def _construct_problem[T](problem_type: type[T], fields: dict[str, object]) -> T:
    """Call a problem's constructor, whose converters validate the values' types."""
    return problem_type(**fields)
