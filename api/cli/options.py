"""Click options that several commands share, and parsers for their values."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path

import click

from cubesim.cli.command import UsageError

type Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def combine_options(*decorators: Decorator) -> Decorator:
    """Return one decorator that applies `decorators`, listed in `--help` order."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def bundle_options(parameter: str, factory: Callable[..., object]) -> Decorator:
    """Replace the options that `factory` has parameters for with its result, as `parameter`."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        @wraps(function)
        def call_with_bundle(**values: object) -> None:
            names = inspect.signature(factory).parameters.keys() & values.keys()
            bundle = factory(**{name: values.pop(name) for name in names})
            function(**values, **{parameter: bundle})

        return call_with_bundle

    return decorate


def make_output_option(name: str, help: str) -> Decorator:
    return click.option(name, type=click.Path(dir_okay=False, path_type=Path), help=help)


def make_l2_option(default: str) -> Decorator:
    """Return `--l2`. Its value is None if omitted, so `default` only appears in the help."""
    return click.option(
        "--l2",
        type=click.Choice(["cold", "warm"], case_sensitive=False),
        help=f"Initial state of the L2 cache.  [default: {default}]",
    )


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
platform_option = click.option(
    "--platform",
    metavar="CHIP",
    help="Platform name, or a .toml or .ini file.  [default: Ascend910B1]",
)
layers_option = click.option(
    "--layers",
    metavar="FILE",
    help="Layer list with the strides and paddings that the profile's shapes leave ambiguous.",
)
case_filter_option = click.option(
    "--case",
    "case_patterns",
    multiple=True,
    metavar="NAME",
    help="Select cases by name; * is a wildcard. Repeatable.",
)
machine_options = combine_options(
    platform_option,
    click.option("--cores", type=int, help="Number of cores.  [default: all]"),
    make_l2_option("cold"),
)
max_instructions_option = click.option(
    "--max-instructions",
    type=float,
    metavar="N",
    help="Extrapolate a longer run from a sample of N instructions, such as 2e6.",
)
search_options = combine_options(
    click.option(
        "--extended", is_flag=True, help="Also search dataflows that the vendor's kernels lack."
    ),
    click.option(
        "--budget", type=float, help="Maximum simulated instructions per search, such as 1e8."
    ),
)


def format_option_name(field_name: str) -> str:
    return f"--{field_name.replace('_', '-')}"


def split_list(text: str) -> list[str]:
    """Split `text` at the commas that are outside brackets."""
    items, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return items


def parse_assignments(texts: Iterable[str], example: str) -> dict[str, str]:
    """Parse NAME=VALUE items with unique names. Error messages quote `example`."""
    values: dict[str, str] = {}
    for text in texts:
        name, _, value = map(str.strip, text.partition("="))
        if not name or not value:
            raise UsageError(f"expected NAME=VALUE, such as {example}, got {text!r}")
        if name in values:
            raise UsageError(f"{name} is given twice; remove one")
        values[name] = value
    return values
