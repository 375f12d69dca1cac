"""The `cubesim platforms` and `cubesim operators` commands."""

import inspect
from collections.abc import Iterable, Mapping
from pathlib import Path

import click

import cubesim as cs
from cubesim.cli import options
from cubesim.cli.command import Command, UsageError
from cubesim.cli.field_options import make_field_options
from cubesim.cli.output import format_value_table, print_result, validate_output_paths
lazy from cubesim.descriptions import get_problem_type
lazy from cubesim.kernels.built_in_operators import OPERATORS
lazy from cubesim.parsing.names import OPERATOR_ALIASES
lazy from cubesim.platforms.entries import get_platform_fields

_MAX_LISTED_ENTRIES = 4
_KIB, _MIB = 1 << 10, 1 << 20


@click.command(cls=Command, short_help="List the platforms, or show the fields of one.")
@click.argument("name", metavar="[CHIP]", required=False)
@options.make_output_option("--save", "Write CHIP to a .toml file, as a template for editing.")
@options.json_option
def platforms(name: str | None, save: Path | None, as_json: bool) -> None:
    """List the platforms, or show the value and source of each field of CHIP, a name or a file."""
    if name is None:
        if save:
            raise UsageError("--save requires CHIP, as in: cubesim platforms Ascend910B1")
        shipped = list(map(cs.platform, cs.platform_names()))
        values = list(map(get_platform_fields, shipped))
        print_result(_format_overview(shipped), lambda: values, as_json)
        return
    validate_output_paths([save], [name])
    platform = cs.platform(name)
    fields = _describe_fields(platform)
    rows = [[field, *map(_format_value, entry.values())] for field, entry in fields.items()]
    table = format_value_table(["field", "value", "basis", "source"], rows)
    print_result(table, lambda: fields, as_json)
    if save:
        cs.save_platform(platform, save)


@click.command(cls=Command, short_help="List the operators, or show the fields of one.")
@click.argument("operator", required=False)
def operators(operator: str | None) -> None:
    """List the operators, or show the problem and tiling fields of OPERATOR."""
    if operator is None:
        rows = [
            [name, ", ".join(alias for alias, target in OPERATOR_ALIASES.items() if target == name)]
            for name in (problem_type.__name__ for problem_type in OPERATORS)
        ]
        click.echo(format_value_table(["operator", "aliases"], rows))
        return
    problem_type = get_problem_type(operator)
    for record_type in (problem_type, OPERATORS[problem_type].tiling_type):
        click.echo(f"{record_type.__name__}: {inspect.getdoc(record_type)}\n")
    rows = [
        [option.opts[0], str(option.metavar), str(option.help)]
        for option in make_field_options(problem_type)
    ]
    click.echo(format_value_table(["option", "value", "description"], rows))


def _describe_fields(platform: cs.Platform) -> dict[str, dict[str, object]]:
    """Return each field's value, basis and source. A modified field has no basis or source."""
    fields = {}
    for name, value in get_platform_fields(platform).items():
        provenance = None if name in platform.modified_fields else platform.provenance.get(name)
        basis, source = (provenance.basis, provenance.source) if provenance else (None, None)
        fields[name] = {"value": value, "basis": basis, "source": source}
    return fields


def _format_overview(shipped: Iterable[cs.Platform]) -> str:
    header = "name,family,cube cores,vector cores,MHz,L1 KiB,L0C KiB,UB KiB,L2 MiB,calibrated"
    rows = []
    for platform in shipped:
        buffer_bytes = platform.l1_bytes, platform.l0c_bytes, platform.ub_bytes
        sizes = *(size / _KIB for size in buffer_bytes), platform.l2_bytes / _MIB
        numbers = platform.cube_cores, platform.vector_cores, platform.clock_mhz, *sizes
        calibrated = "yes" if platform.calibrated else "no"
        rows.append([platform.name, platform.family, *map(round, numbers), calibrated])
    return format_value_table(header.split(","), rows)


def _format_value(value: object) -> str:
    if isinstance(value, Mapping | tuple) and len(value) > _MAX_LISTED_ENTRIES:
        return f"{len(value)} entries (see --json)"
    if isinstance(value, tuple):
        return ", ".join(map(str, value))
    return "" if value is None else str(value)
