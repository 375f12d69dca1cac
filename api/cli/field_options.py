"""Click options generated from the attrs fields of the problem and tiling records."""

from collections.abc import Iterator, Sequence
from typing import Literal, TypedDict, get_args, get_origin

import click
lazy import attrs

from cubesim.cli.command import Command, UsageError
from cubesim.cli.options import format_option_name
lazy from cubesim.descriptions import get_field_names
lazy from cubesim.kernels.built_in_operators import OPERATORS
lazy from cubesim.parsing.names import KEY_ALIASES, OPERATOR_ALIASES, match_name

PROBLEM_HELP = """
PROBLEM is an operator, such as dgrad, wgrad, conv or matmul, or a TOML, JSON or CSV file. Each
field of the problem and of its tiling is an option, such as --input-shape 2x64x8x28x28 or
--base-m 128, and overrides the file. To list these options, put an operator before --help.
PROBLEM can also be an Ascend C source file, with --entry, --block-count and --arguments.
"""

_OPTIONS_KEY = "cubesim.field_options"  # in `click.Context.meta`
_BOOLEAN_METAVAR = "[true|false]"
_SCALAR_METAVARS: dict[object, str] = {bool: _BOOLEAN_METAVAR, int: "INTEGER", str: "TEXT"}


_KERNEL_OPTIONS = {
    "entry": ("NAME", "Ascend C: the kernel function, with any template arguments."),
    "block_count": ("INTEGER", "Ascend C: the number of blocks."),
    "arguments": ("ARRAY", """Ascend C: a TOML array, such as '["input x 1024 float16", 4]'."""),
    "defines": ("NAME=VALUE,...", "Ascend C: macros."),
    "include_directories": ("PATH,...", "Ascend C: where to search for headers."),
    "core_type": ("[vector|cube|mix]", "Ascend C: needed only if the source does not say."),
    "tiling_key": ("INTEGER", "Ascend C: the value that TILING_KEY_IS compares with."),
    "tiling_header": ("PATH", "Ascend C: the host's header that declares the tiling structs."),
    "auto_sync": (_BOOLEAN_METAVAR, "Ascend C: insert the compiler's synchronization."),
    "timeout": ("SECONDS", "Ascend C: the limit on the host CPU time of its scalar code."),
}


class _OptionalValue(TypedDict, total=False):
    is_flag: bool
    flag_value: str


class FieldOption(click.Option):
    """An option whose text is parsed later, with the record's other fields."""

    def __init__(self, field_name: str, metavar: str = "VALUE", help: str | None = None) -> None:
        is_boolean = metavar == _BOOLEAN_METAVAR  # Then the value is optional.
        super().__init__(
            [format_option_name(field_name), field_name],
            metavar=metavar,
            help=help,
            hidden=True,
            multiple=True,  # to detect a repeated option
            expose_value=False,
            callback=self._store_text,
            **(
                _OptionalValue(is_flag=False, flag_value="true") if is_boolean else _OptionalValue()
            ),
        )
        self.field_name = field_name

    def _store_text(self, context: click.Context, _: click.Parameter, texts: Sequence[str]) -> None:
        if len(texts) > 1:
            raise UsageError(f"{self.opts[0]} is given twice; remove one")
        if texts:
            context.params.setdefault("fields", {})[self.field_name] = texts[0]


class ProblemCommand(Command):
    """A command with an option for each field. Its callback receives their texts as `fields`.

    The operator of a file is unknown until the file is read, so the fields of all operators are
    accepted. `--help` shows those of the operator that the command line names.
    """

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*super().get_params(ctx), *ctx.meta.get(_OPTIONS_KEY, ())]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if set(args) - set(ctx.help_option_names):  # Importing the operators loads Numba.
            ctx.meta[_OPTIONS_KEY] = list(self.make_options_by_field(args).values())
            names = [name.lstrip("-") for option in self.get_params(ctx) for name in option.opts]
            ctx.token_normalize_func = lambda token: match_name(token, names, KEY_ALIASES) or token
        ctx.allow_extra_args = True
        if extra_arguments := super().parse_args(ctx, args):
            raise UsageError(
                f"unexpected argument {extra_arguments[0]!r}; write a field as --name VALUE, and "
                "a shape without spaces, such as 2x64x28x28"
            )
        ctx.params.setdefault("fields", {})
        return []

    def make_options_by_field(self, args: Sequence[str]) -> dict[str, FieldOption]:
        """Return one option per field name, starting with those of the operator in `args`."""
        problem_types = {problem_type.__name__: problem_type for problem_type in OPERATORS}
        matches = (match_name(argument, problem_types, OPERATOR_ALIASES) for argument in args)
        operator_name = next(filter(None, matches), None)
        options: dict[str, FieldOption] = {}
        for name in sorted(problem_types, key=lambda name: name != operator_name):
            for option in make_field_options(problem_types[name]):
                option.hidden = name != operator_name
                options.setdefault(option.field_name, option)
        for name, (metavar, help_text) in _KERNEL_OPTIONS.items():
            options[name] = FieldOption(name, metavar, help_text)
            options[name].hidden = operator_name is not None or self.name in ("sweep", "tune")
        return options


def make_field_options(problem_type: type) -> Iterator[FieldOption]:
    """Yield an option for each field of `problem_type` and of its tiling type."""
    for record_type in (problem_type, OPERATORS[problem_type].tiling_type):
        fields = attrs.fields_dict(record_type)
        for name in get_field_names(record_type):
            if record_type is not problem_type:
                help_text = "Tiling field."
            elif fields[name].default is attrs.NOTHING:
                help_text = "Problem field.  [required]"
            else:
                help_text = f"Problem field.  [default: {fields[name].default}]"
            yield FieldOption(name, _get_metavar(fields[name].type), help_text)


def _get_metavar(annotation: object) -> str:
    if get_origin(annotation) is not tuple:
        for member in (annotation, *get_args(annotation)):
            if get_origin(member) is Literal:
                return f"[{'|'.join(map(str, get_args(member)))}]"
            if member in _SCALAR_METAVARS:
                return _SCALAR_METAVARS[member]
    return "AxBx..."
