"""The `cubesim tune` command."""

from pathlib import Path

import click
lazy import attrs

import cubesim as cs
from cubesim.cli import options
from cubesim.cli.field_options import PROBLEM_HELP, ProblemCommand
from cubesim.cli.output import print_result, validate_output_paths
from cubesim.cli.report_options import ReportRequest, report_options
from cubesim.cli.request import ProblemRequest, problem_options
lazy from cubesim.descriptions import read_fields
lazy from cubesim.kernels.registry import get_operator
lazy from cubesim.parsing.values import parse_value
lazy from cubesim.platforms.support.file_io import validate_suffix


@click.command(cls=ProblemCommand, epilog=PROBLEM_HELP)
@problem_options
@options.max_instructions_option
@options.search_options
@click.option(
    "--max-bytes",
    multiple=True,
    metavar="BUFFER=BYTES",
    help="Limit the reserved size of a buffer, such as L1=262144. Repeatable.",
)
@options.make_output_option("--save", "Write the best tiling as a .toml or .json case file.")
@report_options
@options.json_option
def tune(
    request: ProblemRequest,
    extended: bool,
    budget: float | None,
    max_bytes: tuple[str, ...],
    save: Path | None,
    reports: ReportRequest,
    as_json: bool,
) -> None:
    """Search for the fastest tiling.

    A tiling field that is given as an option is pinned. The HTML report compares the default tiling
    with the best one. The trace and the CSV file describe the best one.
    """
    case = request.load_case()
    validate_output_paths([save, *reports.get_output_paths()], request.input_paths)
    if save:
        validate_suffix(save, "--save", cs.ProblemError, ".toml", ".json")
    _, pinned_fields = request.split_fields(type(case.problem))
    buffer_limits = options.parse_assignments(max_bytes, "--max-bytes L1=262144")
    tuning = cs.tune(
        case.problem,
        platform=case.platform,
        cores=case.cores,
        l2=case.l2,
        max_instructions=case.max_instructions,
        extended=extended,
        pin=read_fields(get_operator(case.problem).tiling_type, pinned_fields, cs.TilingError),
        max_bytes={
            buffer: parse_value(size, int, "--max-bytes", cs.TilingError)
            for buffer, size in buffer_limits.items()
        },
        budget=budget,
    )
    print_result(tuning, tuning.to_dict, as_json)
    if save:
        cs.save_cases(attrs.evolve(case, tiling=tuning.best.tiling), save)
    best = tuning.best.result
    reports.write_files(best, {"default": tuning.default.result, "best": best}, tuning)
