"""The `cubesim run` command."""

from collections.abc import Mapping

import click

import cubesim as cs
from cubesim.cli import options, tensor_options
from cubesim.cli.field_options import PROBLEM_HELP, ProblemCommand
from cubesim.cli.output import print_result, validate_output_paths
from cubesim.cli.report_options import ReportRequest, report_options
from cubesim.cli.request import ProblemRequest, problem_options
from cubesim.cli.tensor_options import TensorArgument
lazy from cubesim.tensors.files import save_tensors, validate_output_file


@click.command(cls=ProblemCommand, epilog=PROBLEM_HELP)
@problem_options
@options.max_instructions_option
@click.option(
    "--versus",
    multiple=True,
    metavar="CHANGES",
    help="Also simulate a variant: overrides such as al1_buffers=1,bl1_buffers=1, or a case file.",
)
@click.option(
    "--explain",
    is_flag=True,
    help="Add the critical path, the gain from doubling each resource, and faster tilings.",
)
@tensor_options.input_option
@tensor_options.make_tensor_option("--output", "outputs", "Write one output, or all to an .npz.")
@report_options
@options.json_option
def run(
    request: ProblemRequest,
    versus: tuple[str, ...],
    explain: bool,
    inputs: list[TensorArgument],
    outputs: list[TensorArgument],
    reports: ReportRequest,
    as_json: bool,
) -> None:
    """Simulate one problem with one tiling."""
    case = request.load_case()
    validate_output_paths(
        [*reports.get_output_paths(), *(file.path for file in outputs)],
        [*request.input_paths, *versus, *(file.path for file in inputs)],
    )
    output_names = tensor_options.get_output_names(case.problem)
    names_by_file = {file: file.resolve_names(output_names) for file in outputs}
    for file, names in names_by_file.items():
        for name in names:
            validate_output_file(file.path, case.problem, name, file.layout)

    variants = {changes: request.load_variant(case, changes).estimate() for changes in versus}
    needs_values = inputs or outputs
    result = tensor_options.simulate_with_inputs(case, inputs) if needs_values else case.estimate()

    for file, names in names_by_file.items():
        arrays = {name: result.outputs[name] for name in names}
        save_tensors(file.path, case.problem, arrays, file.layout)
    explanation = cs.explain_result(result) if explain else None
    print_result(
        _format_results(result, explanation, variants),
        lambda: _to_dict(result, explanation, variants),
        as_json,
    )
    by_label = {", ".join(options.split_list(changes)): variants[changes] for changes in variants}
    reports.write_files(result, by_label and {"original": result, **by_label})


def _format_results(
    result: cs.Result, explanation: cs.Explanation | None, variants: Mapping[str, cs.Result]
) -> str:
    lines = [
        f"With {changes}: {variant.cycles:,} "
        + ("extrapolated cycles" if variant.is_extrapolated else "simulated cycles")
        + (f", {variant.cycles / result.cycles:.2f}x as many." if result.cycles else ".")
        for changes, variant in variants.items()
    ]
    return "\n\n".join([str(result), *([str(explanation)] if explanation else []), *lines])


def _to_dict(
    result: cs.Result, explanation: cs.Explanation | None, variants: Mapping[str, cs.Result]
) -> dict[str, object]:
    versus = {changes: variant.to_dict() for changes, variant in variants.items()}
    additions = {"explanation": explanation and explanation.to_dict(), "versus": versus}
    return result.to_dict() | {key: value for key, value in additions.items() if value}
