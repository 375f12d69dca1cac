"""Construction of cases and layers from the entries of a case file."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import cast

from cubesim.cases.case import Case, normalize_name, parse_platform
from cubesim.cases.elementwise_layers import ACTIVATIONS, ElementwiseLayer
from cubesim.cases.entries import CASE_KEYS, LAYER_KEYS, CaseDocument, EntryTable, read_document
from cubesim.cases.layers import PASSES, Layer, LeftOut, make_transposed_convolution
from cubesim.descriptions import (
    describe_problem,
    get_field_names,
    get_problem_type,
    problem_from,
    read_fields,
    tiling_from,
)
from cubesim.kernels.built_in_operators import OPERATORS
from cubesim.parsing.names import match_name
from cubesim.parsing.values import parse_value
from cubesim.platforms import loader
from cubesim.platforms.dtypes import FLOAT_DTYPES
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import ProblemError, TilingError, add_error_context
from cubesim.platforms.support.file_io import PathLike, to_path
from cubesim.platforms.support.validators import Shape, validate_bool
from cubesim.simulator import L2State
from cubesim.tiling.base import AnyProblem
from cubesim.tiling.conv.problem import Conv3d, Conv3dBackpropFilter, Conv3dBackpropInput
from cubesim.tiling.elementwise.problem import Add
from cubesim.tiling.elementwise.unary_problem import Unary
from cubesim.tiling.matmul.problem import Matmul
lazy from cubesim.cases.ascendc_kernels import (
    merge_kernel_tables,
    normalize_kernel_table,
    read_kernel,
)

type NetworkPart = Layer | ElementwiseLayer | LeftOut

# Values of the key `operator` that denote a layer, and the problem class with its fields.
_LAYER_TYPES: dict[str, type[AnyProblem] | None] = {
    "conv": Conv3d,
    "conv_transpose": Conv3d,
    "linear": Matmul,
    "other": None,
}
_RUN_KEYS = ("platform", "cores", "l2", "max_instructions")


def read_cases(
    path: PathLike,
    *,
    platform: loader.PlatformLike = loader.DEFAULT_PLATFORM,
    cores: int | None = None,
    l2: L2State = "cold",
    max_instructions: float | None = None,
) -> list[Case]:
    """Read a TOML, JSON or CSV file that holds one problem, or a list of cases or layers.

    Args:
        path: The file's path.
        platform: The platform of the entries that set none.
        cores: The core count of the entries that set none. None means all cores.
        l2: The initial L2 state of the entries that set none: "cold" or "warm".
        max_instructions: The sample size of the entries that set none. None means exact runs.

    Returns:
        The cases in file order. A layer gives one case for each pass, named like "conv1/dgrad".

    Raises:
        ProblemError: The file or an entry is invalid. The message gives the location.
        TilingError: A tiling field is invalid.
        PlatformError: A platform is invalid.
    """
    input_path, cases = to_path(path), {}
    default_settings: EntryTable = {
        "platform": loader.platform(platform),
        "cores": cores,
        "l2": l2,
        "max_instructions": max_instructions,
    }
    load_platform = cache(lambda name: parse_platform(name, input_path.parent))
    with add_error_context(input_path):
        document = read_document(input_path)
        for location, table in _resolve_entries(document, input_path):
            with add_error_context(location):
                settings = default_settings | {
                    key: table[key] for key in default_settings if table.get(key) is not None
                }
                description = settings["platform"]
                chip = (
                    load_platform(description)
                    if isinstance(description, str)
                    else parse_platform(description, input_path.parent)
                )
                problems = (
                    _make_named_kernel(table, input_path.parent)
                    if "ascendc" in table
                    else _make_named_problems(table, document.is_list)
                )
                for name, problem in problems.items():
                    if name in cases:
                        raise ProblemError(f"two cases are named {name!r}; rename one")
                    cases[name] = _make_case(name, problem, table, chip, settings)
        if not cases:
            raise ProblemError("the file lists no case that cubesim can simulate")
    return list(cases.values())


def read_layers(path: Path, dtype: str | None) -> list[NetworkPart]:
    """Return a file's layers, and the entries that a network does not simulate."""
    with add_error_context(path):
        parts = []
        for location, table in _resolve_entries(read_document(path), path):
            with add_error_context(location):
                _validate_no_run_settings(table)
                entry = table | {"dtype": dtype} if dtype else table
                is_float = dtype is None or dtype in FLOAT_DTYPES
                layer = _make_elementwise_layer(entry) if is_float else None
                parts.append(layer or _make_layer(entry))
    return parts


def _validate_no_run_settings(table: EntryTable) -> None:
    if run_keys := table.keys() & {*_RUN_KEYS, *_get_tiling_field_names(table)}:
        raise ProblemError(
            f"a network's layer has no {min(run_keys)}; remove it, since time_network sets the "
            "platform and chooses the tilings"
        )


def _get_tiling_field_names(table: EntryTable) -> list[str]:
    problem_type = _get_entry_type(table)
    return get_field_names(OPERATORS[problem_type].tiling_type) if problem_type else []


def _resolve_entries(document: CaseDocument, path: Path) -> Iterator[tuple[str, EntryTable]]:
    """Yield each entry's location and table, with a name and the applicable top-level keys."""
    shared_table = {
        key: value for key, value in document.shared_table.items() if key not in ("name", "note")
    }
    unused_keys = set(shared_table)
    for position, (location, entry_table) in enumerate(document.entries, start=1):
        with add_error_context(location):
            problem_type = _get_entry_type(shared_table | entry_table)
            fields = _get_tiling_field_names(shared_table | entry_table)
            fields += get_field_names(problem_type) if problem_type else []
            keys = {*CASE_KEYS, *LAYER_KEYS, *fields} & shared_table.keys()
            unused_keys -= keys
            name = f"{path.stem}-{position}" if document.is_list else path.stem
            table = {"name": name} | {key: shared_table[key] for key in keys} | entry_table
            if "ascendc" in shared_table.keys() & entry_table.keys():
                tables = (normalize_kernel_table(item["ascendc"]) for item in (shared_table, table))
                table["ascendc"] = merge_kernel_tables(*tables)
            table["name"] = normalize_name(table["name"], "name")
        yield location, table
    if unused_keys:
        raise ProblemError(f"{min(unused_keys)} is set for all entries, but is a field of none")


def _match_layer_type(table: EntryTable) -> str | None:
    return match_name(table.get("operator"), _LAYER_TYPES)


def _get_entry_type(table: EntryTable) -> type[AnyProblem] | None:
    """Return the problem class whose fields the entry has, or None for the type "other"."""
    if "ascendc" in table:
        return None
    if layer_type := _match_layer_type(table):
        return _LAYER_TYPES[layer_type]
    if "operator" in table:
        return get_problem_type(table["operator"], other_names=_LAYER_TYPES)
    if table.keys() & {"input_shape", "weight_shape"}:
        return Conv3d
    if table.keys() & {"m", "n", "k"}:
        return Matmul
    raise ProblemError(
        "the entry needs an operator; or input_shape and weight_shape; or m, n and k"
    )


def _make_problem(table: EntryTable) -> AnyProblem:
    """Build the entry's problem, which for a layer is its forward pass."""
    problem_type, layer_type = _get_entry_type(table), _match_layer_type(table)
    assert problem_type
    non_problem_keys = {*CASE_KEYS, "count", "passes", *_get_tiling_field_names(table)}
    fields = {key: value for key, value in table.items() if key not in non_problem_keys}
    output_padding = parse_value(
        fields.pop("output_padding", 0), Shape, "output_padding", ProblemError
    )
    if layer_type == "conv_transpose":
        if not {"input_shape", "weight_shape"} <= fields.keys():
            raise ProblemError("a transposed convolution needs input_shape and weight_shape")
        fields = read_fields(problem_type, fields, ProblemError)
        input_shape = cast("Shape", fields.pop("input_shape"))
        return make_transposed_convolution(
            input_shape=input_shape, output_padding=output_padding, **fields
        )
    if any(output_padding) if isinstance(output_padding, tuple | list) else output_padding:
        raise ProblemError("output_padding needs operator = 'conv_transpose'")
    defaults = {"transpose_b": True} if layer_type == "linear" else {}  # the weight is (n, k)
    return problem_from({"operator": problem_type.__name__} | defaults | fields)


def _make_elementwise_layer(table: EntryTable) -> ElementwiseLayer | None:
    """Return the entry's layer if it is an activation, or an add without broadcasting."""
    operation = getattr(_get_entry_type(table), "__name__", "").lower()
    if operation not in ACTIVATIONS and not (operation == "add" and "input0_shape" in table):
        return None
    match _make_problem(table):
        case Unary(shape=shape, dtype=dtype):
            pass
        case Add(input0_shape=shape, input1_shape=other, dtype=dtype) if shape == other:
            pass
        case _:
            return None
    return ElementwiseLayer(
        name=str(table["name"]),
        operation=operation,
        shape=shape,
        dtype=dtype,
        passes=cast("str", table.get("passes", "forward+dgrad")),
        count=parse_value(table.get("count", 1), int, "count", ProblemError),
    )


def _make_layer(table: EntryTable) -> Layer | LeftOut:
    name, problem_type = str(table["name"]), _get_entry_type(table)
    gradient_passes: dict[type, str] = {Conv3dBackpropInput: "dgrad", Conv3dBackpropFilter: "wgrad"}
    if problem_type is None:
        note = normalize_name(table.get("note") or "not simulated", "note")
        return LeftOut(name=name, reason=note)
    if problem_type not in (Conv3d, Matmul, *gradient_passes):
        reason = f"{problem_type.__name__} is neither a convolution nor a matmul"
        return LeftOut(name=name, reason=reason)
    problem, passes = _make_problem(table), table.get("passes", PASSES)
    if problem_type in gradient_passes:  # a dgrad or wgrad entry denotes that pass only
        if "passes" in table:
            raise ProblemError(
                f"a {problem_type.__name__} is one pass; for several, use operator 'conv'"
            )
        problem = problem_from(describe_problem(problem) | {"operator": "Conv3d"})
        passes = gradient_passes[problem_type]
    count = parse_value(table.get("count", 1), int, "count", ProblemError)
    return Layer(name=name, problem=problem, passes=cast("str", passes), count=count)


def _make_named_kernel(table: EntryTable, directory: Path) -> dict[str, AnyProblem]:
    if extra_keys := table.keys() - (set(CASE_KEYS) - {"operator"}):
        raise ProblemError(f"a case with an ascendc table has no {min(extra_keys)}; remove it")
    return {str(table["name"]): read_kernel(table["ascendc"], directory)}


def _make_named_problems(table: EntryTable, is_list: bool) -> dict[str, AnyProblem]:
    if not is_list and "operator" not in table and _get_entry_type(table) is Conv3d:
        raise ProblemError("the file needs an operator, such as 'dgrad', 'wgrad' or 'Conv3d'")
    is_layer = is_list and ("operator" not in table or _match_layer_type(table))
    if not is_layer and "passes" not in table and _get_entry_type(table):
        return {str(table["name"]): _make_problem(table)}
    layer = _make_layer(table)
    problems = layer.problems if isinstance(layer, Layer) else {}
    return {f"{layer.name}/{pass_name}": problem for pass_name, problem in problems.items()}


def _make_case(
    name: str, problem: AnyProblem, table: EntryTable, chip: Platform, settings: EntryTable
) -> Case:
    cores = parse_value(settings["cores"], int | None, "cores", ProblemError)
    l2 = parse_value(settings["l2"], L2State, "l2", ProblemError)
    limit = parse_value(settings["max_instructions"], int | None, "max_instructions", ProblemError)
    tiling_fields = {key: table[key] for key in _get_tiling_field_names(table) if key in table}
    complete = parse_value(table.get("complete", False), bool, "complete", TilingError)
    is_complete = validate_bool(complete, "complete", TilingError)
    tiling = (
        tiling_from(problem, tiling_fields, platform=chip, cores=cores, stored=is_complete)
        if tiling_fields
        else None
    )
    return Case(
        name=name,
        problem=problem,
        tiling=tiling,
        platform=chip,
        cores=cores,
        l2=l2,
        max_instructions=limit,
    )
