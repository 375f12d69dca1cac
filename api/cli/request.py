"""The case that a command line describes: by options, by a file, or by a vendor tiling dump."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict, cast

import click
lazy import attrs

import cubesim as cs
from cubesim.cli import options
from cubesim.cli.command import UsageError
from cubesim.cli.options import format_option_name
from cubesim.platforms.support.errors import (
    ProblemError,
    TilingError,
    add_error_context,
)
lazy from cubesim.cases.ascendc_kernels import (
    SOURCE_SUFFIXES,
    override_kernel,
    parse_kernel_options,
    read_kernel,
)
lazy from cubesim.descriptions import (
    get_field_names,
    get_problem_type,
    problem_from,
    read_fields,
    tiling_from,
)
lazy from cubesim.kernels.built_in_operators import OPERATORS
lazy from cubesim.parsing.names import KEY_ALIASES, match_name, normalize_keys
lazy from cubesim.parsing.values import parse_value
lazy from cubesim.platforms.support.file_io import parse_json
lazy from cubesim.platforms.support.validators import validate_mapping
lazy from cubesim.regression.suites import select_cases
lazy from cubesim.sweeps.points import override_problem_fields
lazy from cubesim.tiling.cann.structs import Struct

type FieldTexts = dict[str, str]

_MAX_DUMP_BYTES = 1 << 20
_VERSUS_EXAMPLE = "--versus al1_buffers=1,bl1_buffers=1"


class MachineSettings(TypedDict, total=False):
    """The machine options that were given. Omitted ones keep the default of the callee."""

    platform: str
    cores: int
    l2: Literal["cold", "warm"]
    max_instructions: int


def collect_machine_settings(
    platform: str | None = None,
    cores: int | None = None,
    l2: Literal["cold", "warm"] | None = None,
    max_instructions: float | None = None,
) -> MachineSettings:
    values = {"platform": platform, "cores": cores, "l2": l2, "max_instructions": max_instructions}
    return cast(MachineSettings, {key: value for key, value in values.items() if value is not None})


class ProblemRequest(NamedTuple):
    """The unparsed problem options of a command line."""

    source: str  # an operator name or a file path
    fields: FieldTexts  # of the problem and of its tiling
    settings: MachineSettings
    case_name: str | None = None
    dump: Path | None = None

    @property
    def input_paths(self) -> list[str | Path | None]:
        return [self.source, self.dump, self.settings.get("platform")]

    @property
    def is_file(self) -> bool:
        return bool(Path(self.source).suffix) or "/" in self.source

    def load_case(self) -> cs.Case:
        """Return the case of the dump, file or operator, with the options applied."""
        if self.case_name and not self.is_file:
            raise UsageError(f"--case requires a file as PROBLEM, got {self.source!r}")
        if self.dump:
            return self._apply_overrides(self._read_dump(self.dump))
        if (path := Path(self.source)).suffix.lower() in SOURCE_SUFFIXES:
            kernel = read_kernel(
                {"source": self.source} | parse_kernel_options(self.fields), Path()
            )
            return cs.Case(name=path.stem, problem=kernel, **self.settings)
        if self.is_file:
            return self._apply_overrides(self._read_case_file())
        problem_type = get_problem_type(self.source)
        problem_fields, _ = self.split_fields(problem_type)
        problem = problem_from({"operator": problem_type.__name__} | problem_fields)
        return self._apply_overrides(cs.Case(name=self.source, problem=problem))

    def load_variant(self, case: cs.Case, changes: str) -> cs.Case:
        """Return `case` with `changes` such as "base_m=64,cores=2", or the case in that file."""
        if "=" not in changes and Path(changes).suffix:
            return ProblemRequest(changes, {}, self.settings).load_case()
        fields = options.parse_assignments(options.split_list(changes), _VERSUS_EXAMPLE)
        settings = collect_machine_settings(
            fields.pop("platform", None),
            parse_value(fields.pop("cores", None), int, "cores", ProblemError),
            parse_value(fields.pop("l2", None), Literal["cold", "warm"], "l2", ProblemError),
        )
        return self._replace(fields=fields, settings=settings)._apply_overrides(case)

    def load_sweep_cases(
        self, case_patterns: Sequence[str], axes: Mapping[str, Sequence[str]]
    ) -> list[cs.Case]:
        """Return the selected cases of a file, or the problem at the first value of each axis."""
        if self.is_file:
            return select_cases(cs.read_cases(self.source), case_patterns)
        field_names = get_field_names(get_problem_type(self.source))
        fields = {
            name: axes[name][0] for name in axes if match_name(name, field_names, KEY_ALIASES)
        }
        return [self._replace(fields=fields, case_name=next(iter(case_patterns), None)).load_case()]

    def split_fields(self, problem_type: type) -> tuple[FieldTexts, FieldTexts]:
        """Return (problem fields, tiling fields), keyed by their canonical names."""
        problem_names = get_field_names(problem_type)
        tiling_names = get_field_names(OPERATORS[problem_type].tiling_type)
        description = f"a field of {problem_type.__name__} or of its tiling"
        fields = normalize_keys(
            self.fields, problem_names + tiling_names, description, ProblemError
        )
        return (
            {name: text for name, text in fields.items() if name in problem_names},
            {name: text for name, text in fields.items() if name in tiling_names},
        )

    def _apply_overrides(self, case: cs.Case) -> cs.Case:
        case = attrs.evolve(case, **self.settings)
        problem_type, tiling = type(case.problem), case.tiling
        if problem_type not in OPERATORS:  # an Ascend C kernel
            assert isinstance(case.problem, cs.ascendc.AscendCKernel)
            kernel = override_kernel(case.problem, self.fields) if self.fields else case.problem
            return attrs.evolve(case, problem=kernel)
        problem_fields, tiling_fields = self.split_fields(problem_type)
        problem = override_problem_fields(case.problem, problem_fields)
        if tiling_fields and tiling:
            tiling = attrs.evolve(tiling, **read_fields(type(tiling), tiling_fields, TilingError))
        elif tiling_fields:
            tiling = tiling_from(problem, tiling_fields, platform=case.platform, cores=case.cores)
        return attrs.evolve(case, problem=problem, tiling=tiling)

    def _read_case_file(self) -> cs.Case:
        cases = cs.read_cases(self.source, **self.settings)
        cases = select_cases(cases, [self.case_name] if self.case_name else [])
        if len(cases) > 1:
            raise UsageError(
                f"{self.source} has {len(cases):,} matching cases; select one, for example with "
                f"--case {cases[0].name!r}"
            )
        return cases[0]

    def _read_dump(self, dump: Path) -> cs.Case:
        struct_types: dict[type, type[Struct]] = {
            cs.Conv3dBackpropInput: cs.ascendc.Conv3DBackpropInputTilingData,
            cs.Conv3dBackpropFilter: cs.ascendc.Conv3DBackpropFilterTilingData,
        }
        problem_type = None if self.is_file else get_problem_type(self.source)
        if problem_type is None or problem_type not in struct_types:
            raise UsageError(f"--dump requires dgrad or wgrad as PROBLEM, got {self.source!r}")
        fields = read_fields(problem_type, self.split_fields(problem_type)[0], ProblemError)
        if "dtype" not in fields:
            raise UsageError("a dump does not store its dtype; add one, such as --dtype float16")
        if stored_names := fields.keys() - {"dtype", "groups"}:
            option_name = format_option_name(min(stored_names))
            raise UsageError(f"the dump already specifies {option_name}; remove that option")
        with add_error_context(dump):
            struct = _parse_struct(struct_types[problem_type], dump)
            groups = parse_value(fields.get("groups"), int, "groups", ProblemError)
            problem, tiling = cs.ascendc.from_struct(struct, dtype=fields["dtype"], groups=groups)
            cores = cs.ascendc.struct_cores(struct)
        return cs.Case(name=dump.stem, problem=problem, tiling=tiling, cores=cores)


def _parse_struct(struct_type: type[Struct], dump: Path) -> Struct:
    if dump.stat().st_size > _MAX_DUMP_BYTES:
        raise TilingError(f"a tiling dump must be at most {_MAX_DUMP_BYTES:,} bytes")
    if dump.suffix.lower() != ".json":
        return struct_type.from_bytes(dump.read_bytes())
    try:
        fields = parse_json(dump.read_bytes())
    except (ValueError, RecursionError) as error:
        raise TilingError(f"invalid JSON: {error}") from None
    return struct_type.from_dict(validate_mapping(fields, "a JSON dump", TilingError))


problem_argument = click.argument("source", metavar="PROBLEM [--FIELD VALUE]...")
bundle_settings = options.bundle_options("settings", collect_machine_settings)
problem_options = options.combine_options(
    problem_argument,
    click.option("--case", "case_name", metavar="NAME", help="Select one case of a file."),
    click.option(
        "--dump",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="Vendor tiling struct of dgrad or wgrad, as bytes or JSON. Requires --dtype.",
    ),
    options.machine_options,
    bundle_settings,
    options.bundle_options("request", ProblemRequest),
)
