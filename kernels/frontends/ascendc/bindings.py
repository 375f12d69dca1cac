"""The generated part of the header: constants, and a function that writes each call record."""

from collections.abc import Iterator
from enum import IntEnum
from functools import cache

from cubesim.kernels.frontends.ascendc import protocol
from cubesim.kernels.frontends.ascendc.calls import CALLS, MODULES
from cubesim.kernels.frontends.ascendc.calls.fields import Destination, Float32, Slot, Source
from cubesim.simulator.machine import DTYPE_NAMES, MEMORY_NAMES, Pipe

_CPP_TYPES: dict[object, str] = {
    int: "int64_t",
    bool: "bool",
    Float32: "float",
    **dict.fromkeys((Source, Destination, Slot), "Operand"),
}
_PIPE_NAMES = {Pipe.CUBE: "M", Pipe.FIXP: "FIX", Pipe.VECTOR: "V", Pipe.SCALAR: "S"}
_PIPE_RADIX = 8


@cache
def generate_headers() -> dict[str, str]:
    """Return the text of each file of `cubesim/generated`."""
    headers = {"constants.h": _generate_constants(), "calls.h": _generate_calls()}
    for module in MODULES:
        if hasattr(module, "generate_header"):
            headers[f"{module.__name__.rpartition('.')[2]}.h"] = module.generate_header()
    return {name: f"#pragma once\n{text}\n" for name, text in headers.items()}


def format_enum(name: str, values: dict[str, int] | type[IntEnum]) -> str:
    """Format a scoped C++ enumeration."""
    items = values if isinstance(values, dict) else values.__members__
    enumerators = ", ".join(f"{key} = {int(value)}" for key, value in items.items())
    return f"enum class {name} : uint8_t {{ {enumerators} }};"


def get_pipe_name(pipe: Pipe) -> str:
    """Return the pipe's name in `pipe_t` and `HardEvent`."""
    return _PIPE_NAMES.get(pipe, pipe.name)


def _generate_constants() -> str:
    pipes = {get_pipe_name(pipe): pipe.value for pipe in Pipe}
    events = {
        f"{source}_{target}": pipes[source] * _PIPE_RADIX + pipes[target]
        for source in pipes
        for target in pipes
    }
    constants = {
        name: value
        for name, value in vars(protocol).items()
        if name.isupper() and type(value) is int
    }
    constants |= {"PIPE_RADIX": _PIPE_RADIX}
    constants |= {f"{name.upper()}_CODE": code for code, name in enumerate(DTYPE_NAMES)}
    return "\n".join(
        [
            "enum pipe_t : uint8_t {",
            *(f"PIPE_{name} = {code}," for name, code in pipes.items()),
            "PIPE_ALL };",
            f"namespace AscendC {{ {format_enum('HardEvent', events | {'MAX': 64})} }}",
            "namespace cubesim {",
            *(f"constexpr int64_t {name} = {value};" for name, value in constants.items()),
            format_enum("Memory", {name: code for code, name in enumerate(MEMORY_NAMES)}),
            format_enum("TensorAccess", protocol.TensorAccess),
            _format_struct(protocol.Launch),
            _format_struct(protocol.Declaration),
            _format_struct(protocol.MatmulEnvelope),
            _format_struct(protocol.ConvolutionRequest),
            _format_struct(protocol.ConvolutionReply),
            _format_struct(protocol.RoundRequest),
            _format_struct(protocol.DumpRequest),
            "}",
        ]
    )


def _generate_calls() -> str:
    nested_types = dict.fromkeys(nested for cls in CALLS for nested in _iterate_nested_types(cls))
    functions = (_format_function(opcode, cls) for opcode, cls in enumerate(CALLS))
    definitions = "\n".join([*map(_format_struct, nested_types), *functions])
    return f"namespace cubesim::calls {{\n{definitions}\n}}"


def _iterate_nested_types(cls: type) -> Iterator[type]:
    for annotation in cls.__annotations__.values():
        if annotation not in _CPP_TYPES:
            yield from _iterate_nested_types(annotation)
            yield annotation


def _format_fields(cls: type) -> list[str]:
    return [
        f"{_CPP_TYPES.get(annotation) or annotation.__name__} {name}"
        for name, annotation in cls.__annotations__.items()
    ]


def _format_struct(cls: type) -> str:
    return f"struct {cls.__name__} {{ {'; '.join(_format_fields(cls))}; }};"


def _iterate_leaves(cls: type, prefix: str = "") -> Iterator[str]:
    for name, annotation in cls.__annotations__.items():
        if annotation in _CPP_TYPES:
            yield prefix + name
        else:
            yield from _iterate_leaves(annotation, f"{prefix}{name}.")


def _format_function(opcode: int, cls: type) -> str:
    leaves = list(_iterate_leaves(cls))
    stores = (f"words_[{index}] = encode_word({leaf});" for index, leaf in enumerate(leaves))
    return (
        f"CUBESIM_INLINE void {cls.__name__}({', '.join(_format_fields(cls))}) {{ "
        f"int64_t* words_ = begin_record({opcode}, {len(leaves)}); {' '.join(stores)} }}"
    )
