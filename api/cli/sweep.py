"""The `cubesim sweep` and `cubesim network` commands."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import click

import cubesim as cs
from cubesim.cli import options
from cubesim.cli.command import Command, UsageError
from cubesim.cli.field_options import PROBLEM_HELP, FieldOption, ProblemCommand
from cubesim.cli.output import format_value_table, print_result, validate_output_paths
from cubesim.cli.request import MachineSettings, ProblemRequest, bundle_settings, problem_argument
from cubesim.cli.workers import open_process_pool
lazy from cubesim.parsing.names import KEY_ALIASES, match_name
lazy from cubesim.runtime.text_report import TIME_COVERS
lazy from cubesim.sweeps.points import PLATFORM_FIELDS, RUN_FIELDS
lazy from cubesim.sweeps.rows import Row

type TuneArgument = bool | dict[str, object]

_MAX_JOBS = 1024
_RESULT_COLUMNS = (
    *("cycles", "time_us", "default_cycles", "default_time_us", "gain"),
    *("busiest_pipe", "reason"),
)


class _SweepCommand(ProblemCommand):
    """A ProblemCommand that also accepts a fixed value for each run and platform field."""

    def make_options_by_field(self, args: Sequence[str]) -> dict[str, FieldOption]:
        machine_options = {name: FieldOption(name) for name in (*RUN_FIELDS, *PLATFORM_FIELDS)}
        return super().make_options_by_field(args) | machine_options


def _make_tune_argument(tune: bool, extended: bool, budget: float | None) -> TuneArgument:
    keywords: dict[str, object] = {"extended": True} if extended else {}
    keywords |= {} if budget is None else {"budget": budget}
    if keywords and not tune:
        raise UsageError("--extended and --budget require --tune")
    return keywords or tune


_batch_options = options.combine_options(
    options.search_options,
    click.option(
        "--jobs", type=click.IntRange(1, _MAX_JOBS), default=1, help="Number of processes."
    ),
    options.make_output_option("--output", "Append rows to a .csv or .jsonl, and resume from it."),
    options.json_option,
    options.bundle_options("tune", _make_tune_argument),
)


@click.command(
    cls=_SweepCommand,
    epilog=PROBLEM_HELP,
    short_help="Simulate every combination of cases, field values and platforms.",
)
@problem_argument
@options.case_filter_option
@click.option(
    "--vary",
    multiple=True,
    metavar="FIELD=A,B,...",
    help="Values for cores, l2, max_instructions, or a problem, tiling or platform field.",
)
@click.option(
    "--platform", "platforms", multiple=True, metavar="CHIP", help="Name or file. Repeatable."
)
@click.option("--tune", is_flag=True, help="Search for the best tiling at each point.")
@_batch_options
def sweep(
    source: str,
    fields: dict[str, str],
    case_patterns: tuple[str, ...],
    vary: tuple[str, ...],
    platforms: tuple[str, ...],
    tune: TuneArgument,
    jobs: int,
    output: Path | None,
    as_json: bool,
) -> None:
    """Simulate every combination of the cases, the varied fields and the platforms.

    Any field that --vary accepts can instead be fixed by an option, such as --cores 8. An illegal
    point produces a row with the reason. The table shows the main columns; --json and --output
    include all of them.
    """
    validate_output_paths([output], [source, *platforms])
    varied_axes = {
        name: options.split_list(values)
        for name, values in options.parse_assignments(vary, "--vary base_m=64,128").items()
    }
    if conflicts := varied_axes.keys() & fields.keys():
        raise UsageError(f"{min(conflicts)} is both fixed and varied; remove one")
    axes = {name: [text] for name, text in fields.items()} | varied_axes
    with open_process_pool(jobs) as executor:
        rows = cs.sweep(
            ProblemRequest(source, fields, {}).load_sweep_cases(case_patterns, axes),
            platforms=list(platforms) or None,
            vary=axes,
            tune=tune,
            executor=executor,
            output=output,
        )
    print_result("" if as_json else _format_rows(rows, varied_axes), lambda: rows, as_json)


@click.command(cls=Command, short_help="Simulate every pass of every layer of a network.")
@click.argument("source", metavar="NETWORK")
@click.option("--batch", type=int, help="Override the network's batch size.")
@click.option("--dtype", help="Override every layer's dtype.")
@click.option("--passes", default="forward,dgrad,wgrad", show_default=True, help="Passes to run.")
@options.machine_options
@options.max_instructions_option
@bundle_settings
@click.option("--tune/--no-tune", default=True, help="Also tune each pass.  [default: tune]")
@options.make_output_option("--report", "Write a self-contained HTML report.")
@_batch_options
def network(
    source: str,
    batch: int | None,
    dtype: str | None,
    passes: str,
    settings: MachineSettings,
    tune: TuneArgument,
    report: Path | None,
    jobs: int,
    output: Path | None,
    as_json: bool,
) -> None:
    """Simulate NETWORK: a layer file, or one of c3d, r3d18, unet3d and video_vae."""
    validate_output_paths([output, report], [source, settings.get("platform")])
    with open_process_pool(jobs) as executor:
        result = cs.time_network(
            cs.read_network(source, batch=batch, dtype=dtype),
            passes=passes,
            tune=tune,
            executor=executor,
            output=output,
            **settings,
        )
    print_result(result, result.to_dict, as_json)
    if report:
        cs.write_report(result, report)


def _format_rows(rows: Sequence[Row], varied_names: Iterable[str]) -> str:
    axes = [match_name(name, rows[0], KEY_ALIASES) or name for name in varied_names]
    results = [name for name in _RESULT_COLUMNS if any(row.get(name) is not None for row in rows)]
    marks = ["is_extrapolated"] * any(row["is_extrapolated"] for row in rows)
    columns = list(dict.fromkeys(["name", "platform", *axes, *results, *marks]))
    table = format_value_table(columns, [[row.get(name) for name in columns] for row in rows])
    uncalibrated = dict.fromkeys(str(row["platform"]) for row in rows if not row["calibrated"])
    return f"{table}\n\nTimes are simulated: {TIME_COVERS}." + (
        f"\nUncalibrated: {', '.join(uncalibrated)}." if uncalibrated else ""
    )
