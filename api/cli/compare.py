"""The `cubesim compare` command."""

import math
import sys

import click
lazy import attrs

import cubesim as cs
from cubesim.cli import options, tensor_options
from cubesim.cli.command import CHECK_FAILED_EXIT_CODE, UsageError
from cubesim.cli.field_options import PROBLEM_HELP, ProblemCommand
from cubesim.cli.output import print_result
from cubesim.cli.request import ProblemRequest, problem_options
from cubesim.cli.tensor_options import TensorArgument


@click.command(
    cls=ProblemCommand,
    short_help="Compare a device's times or values with simulated ones.",
    epilog=PROBLEM_HELP,
)
@problem_options
@options.layers_option
@click.option(
    "--profile",
    metavar="PATH",
    help="Output of `msprof op` for PROBLEM: PipeUtilization.csv, or its directory.",
)
@tensor_options.input_option
@tensor_options.make_tensor_option(
    "--device", "device_outputs", "Read an output that the device computed from the inputs."
)
@options.json_option
def compare(
    request: ProblemRequest,
    layers: str | None,
    profile: str | None,
    inputs: list[TensorArgument],
    device_outputs: list[TensorArgument],
    as_json: bool,
) -> None:
    """Compare a device's times or values with simulated ones.

    \b
    Times:   cubesim compare PROFILE [--platform CHIP] [--layers FILE] [--l2 cold]
    Pipes:   cubesim compare PROBLEM --profile PATH
    Values:  cubesim compare PROBLEM --input FILE --device FILE

    PROFILE is msprof's op_summary*.csv or kernel_details.csv. Without --l2, each of its kernels
    starts in the L2 state that the preceding kernels imply.
    """
    if layers and (device_outputs or profile):
        raise UsageError(
            "--layers requires a PROFILE, and --device or --profile a PROBLEM; remove one"
        )
    if profile and (device_outputs or inputs):
        raise UsageError("--profile compares times, and --input and --device values; remove one")
    if profile:
        comparison = cs.compare_profile(profile, kernel=request.load_case())
        print_result(comparison, comparison.to_dict, as_json)
    elif device_outputs:
        _compare_values(request.load_case(), inputs, device_outputs, as_json)
    elif inputs or not request.source.lower().endswith((".csv", ".tsv")):
        raise UsageError(
            "add --device FILE to compare values or --profile PATH to compare pipes, or give a "
            ".csv to compare times"
        )
    else:
        _compare_times(request, layers, as_json)


def _compare_times(request: ProblemRequest, layers: str | None, as_json: bool) -> None:
    settings = request.settings
    unsupported = {"cores": settings.get("cores"), "case": request.case_name, "dump": request.dump}
    for name, value in (request.fields | unsupported).items():
        if value is not None:
            raise UsageError(
                "a profile accepts --platform, --layers and --l2, but not "
                + options.format_option_name(name)
            )
    comparison = cs.compare_profile(
        request.source,
        platform=settings.get("platform"),
        layers=layers or (),
        l2=settings.get("l2"),
    )
    print_result(comparison, comparison.to_dict, as_json)
    if not comparison.rows:
        click.echo("Error: no kernel in the profile could be simulated", err=True)
        sys.exit(CHECK_FAILED_EXIT_CODE)


def _compare_values(
    case: cs.Case, inputs: list[TensorArgument], device_outputs: list[TensorArgument], as_json: bool
) -> None:
    output_names = tensor_options.get_output_names(case.problem)
    device_arrays = tensor_options.load_tensors(device_outputs, case.problem, output_names)
    comparison = cs.compare_values(tensor_options.simulate_with_inputs(case, inputs), device_arrays)
    fields = attrs.asdict(comparison, value_serializer=_serialize_value)
    print_result(comparison, lambda: {"ok": comparison.ok, **fields}, as_json)
    if not comparison:
        sys.exit(CHECK_FAILED_EXIT_CODE)


def _serialize_value(_record: object, _field: object, value: object) -> object:
    """Convert NaN and infinity, which JSON cannot represent, to strings."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
