"""The result of a run, and its conversion to text and JSON."""

import json
from collections.abc import Mapping
from typing import Any, Protocol

import attrs

from cubesim.platforms.support.errors import ProblemError
from cubesim.runtime import text_report
from cubesim.runtime.bottleneck import describe_bottleneck
from cubesim.runtime.input_arrays import HostTensors
from cubesim.runtime.job import Job
from cubesim.runtime.metrics import RunMetrics
from cubesim.runtime.roofline import compute_roofline
from cubesim.simulator import Array, Sample, TimingRun, collect_measurements, remove_padding

_SERIALIZED_PROPERTIES = (
    "time_us", "launch_us", "tiling_origin", "l2", "cores_used", "imbalance", "wasted_macs",
    "bottleneck", "notes", "is_extrapolated",
)  # fmt: skip


class _PrettyPrinter(Protocol):
    def text(self, text: str, /) -> None: ...


@attrs.frozen(kw_only=True, repr=False)
class Result[T = Any](RunMetrics[T]):
    """The simulated time, resource usage and output values of one run. `T` is the tiling type.

    `str(result)` is a summary table. The timing attributes, such as `cycles` and `time_us`, are
    inherited.

    Attributes:
        outputs: The output arrays by name. Empty unless `inputs` were given.
        packed_inputs: The inputs by name, as flat arrays in the kernel's GM layout. Empty unless
            `inputs` were given. For an elementwise operator they may be views of the caller's
            arrays; see `simulate`.
    """

    outputs: Mapping[str, Array] = attrs.field(eq=False)
    packed_inputs: Mapping[str, Array] = attrs.field(eq=False)

    @property
    def bottleneck(self) -> str:
        """A sentence that names the pipe or resource that limits the run."""
        return describe_bottleneck(self)

    def to_dict(self) -> dict[str, object]:
        """Convert the result to JSON-compatible values.

        Returns:
            The fields and properties by name, except `outputs`, `packed_inputs` and `timelines`.
        """
        buffers = {name: record_to_dict(usage) for name, usage in self.buffers.items()}
        for name, usage in self.buffers.items():
            if usage.over_time:
                curve = usage.over_time._asdict().items()
                buffers[name]["over_time"] = {key: array.tolist() for key, array in curve}
        return {
            "operator": type(self.problem).__name__,
            "problem": record_to_dict(self.problem),
            "tiling": self.tiling and record_to_dict(self.tiling),
            "platform": {
                "name": self.platform.name,
                "calibrated": self.platform.calibrated,
                "modified": {
                    name: getattr(self.platform, name) for name in self.platform.modified_fields
                },
            },
            "cores": self.job.cores,
            "expected_error": self.expected_error and record_to_dict(self.expected_error),
            "time_covers": text_report.TIME_COVERS,
            **{name: getattr(self, name) for name in _SERIALIZED_PROPERTIES},
            **record_to_dict(self),
            "buffers": buffers,
            "roofline": record_to_dict(self.roofline) | {"cycles": self.roofline.cycles},
        }

    def to_json(self, indent: int | None = 2) -> str:
        """Serialize `to_dict()` as JSON.

        Args:
            indent: Spaces per nesting level, or None for a single line.

        Returns:
            The JSON text.
        """
        return json.dumps(self.to_dict(), indent=indent)

    def __str__(self) -> str:
        return text_report.format_result(self)

    def _repr_pretty_(self, printer: _PrettyPrinter, _is_cycle: bool) -> None:
        """Display the summary table in IPython and Jupyter."""
        printer.text(str(self))

    def __repr__(self) -> str:
        origin = "extrapolated" if self.is_extrapolated else "simulated"
        return f"<Result of {type(self.problem).__name__}: {self.cycles:,} {origin} cycles>"


def make_result[T](
    job: Job[T],
    timing_run: TimingRun,
    tensors: HostTensors | None = None,
    sample: Sample | None = None,
) -> Result[T]:
    """Build the Result of a finished run. `tensors` is None if no values were computed."""
    operator = job.operator
    work = operator.get_roofline_inputs(job.problem, job.platform)
    gm = remove_padding(timing_run.layout, tensors.gm) if tensors else {}
    outputs = job.get_gm_operands(operator.get_outputs(job.problem)) if gm else {}
    return Result(
        **attrs.asdict(collect_measurements(timing_run), recurse=False),
        job=job,
        sample=sample,
        useful_macs=work.useful_macs,
        roofline=compute_roofline(job, work, timing_run),
        outputs={name: operand.unpack(gm[name]) for name, operand in outputs.items()},
        packed_inputs=tensors.packed_inputs if tensors else {},
    )


def record_to_dict(record: object) -> dict[str, object]:
    """Convert an attrs record recursively, omitting `job` and the fields that equality ignores."""
    return attrs.asdict(record, filter=lambda field, _: field.eq and field.name != "job")  # type: ignore[arg-type]


def validate_exact_result(result: Result, consumer: str) -> None:
    """Raise ProblemError if `result` is extrapolated. `consumer` starts the message."""
    if result.sample:
        raise ProblemError(
            f"{consumer} needs an exact result, and this one is extrapolated with "
            f"max_instructions={result.sample.max_instructions:,}; estimate the same problem and "
            "tiling without max_instructions, or use a smaller problem"
        )
