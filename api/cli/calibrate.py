"""The `cubesim calibrate` command."""

from pathlib import Path
from typing import Literal

import click

import cubesim as cs
from cubesim.cli import options
from cubesim.cli.command import Command
from cubesim.cli.output import print_result, validate_output_paths
lazy from cubesim.calibration.calibrating import DEFAULT_FIELDS
lazy from cubesim.platforms.loader import DEFAULT_PLATFORM


@click.command(cls=Command, short_help="Fit a platform to a device profile.")
@click.argument("path", metavar="PROFILE", type=click.Path(path_type=Path))
@options.platform_option
@options.layers_option
@options.make_l2_option("inferred from the preceding kernels")
@click.option(
    "--field", "fields", multiple=True, metavar="NAME", help="Platform field to fit. Repeatable."
)
@options.make_output_option("--output", "Write the fitted platform to a .toml file.")
@options.json_option
def calibrate(
    path: Path,
    platform: str | None,
    layers: str | None,
    l2: Literal["cold", "warm"] | None,
    fields: tuple[str, ...],
    output: Path | None,
    as_json: bool,
) -> None:
    """Fit a platform's latencies and throughputs to PROFILE, and print the cross-validated error.

    PROFILE is msprof's op_summary*.csv or kernel_details.csv. The fit starts from --platform, so
    choose the platform that is most similar to your device.
    """
    validate_output_paths([output], [path, platform, layers])
    calibration = cs.calibrate(
        path,
        output,
        platform=DEFAULT_PLATFORM if platform is None else platform,
        layers=layers or (),
        l2=l2,
        fields=fields or DEFAULT_FIELDS,
    )
    print_result(calibration, calibration.to_dict, as_json)
