"""The results of `compare_profile` and `calibrate`, as records and as text reports."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import attrs
import numpy as np

from cubesim.calibration.timings import MeasuredTiming
from cubesim.cases.case import Case
from cubesim.descriptions import describe_problem
from cubesim.parsing.values import format_value
from cubesim.platforms.platform import Platform
from cubesim.runtime.formatting import (
    format_platform,
    format_table,
    join_sections,
    wrap_labelled_text,
)
from cubesim.simulator import L2State
from cubesim.tiling.base import AnyProblem
from cubesim.tiling.elementwise.problem import Elementwise

CLOCK_TOLERANCE = 0.01

_MAX_LINES_LISTED = 6
_MAX_OPERATORS_LISTED = 15
_ERROR_FIELDS = ("before", "fitted", "cross_validated")
_CONVOLUTION_TEMPLATE = "{input_shape} * {weight_shape} stride {stride} pad {padding}"
_ELEMENTWISE_TEMPLATE = "{operator} {input0_shape}, {input1_shape}"
_UNARY_TEMPLATE = "{operator} {shape}"
_PROBLEM_TEMPLATES = {
    "Conv3d": f"conv {_CONVOLUTION_TEMPLATE}",
    "Conv3dBackpropInput": f"dgrad {_CONVOLUTION_TEMPLATE}",
    "Conv3dBackpropFilter": f"wgrad {_CONVOLUTION_TEMPLATE}",
    "Matmul": "matmul m={m} n={n} k={k}",
    "Cast": "Cast {shape} {dtype} to {out_dtype}",
}


@attrs.frozen(kw_only=True)
class ErrorStatistics:
    """Absolute prediction errors, as fractions of the measured time.

    Attributes:
        count: The number of errors.
        median: The median error.
        p90: The 90th percentile.
    """

    count: int
    median: float
    p90: float

    @classmethod
    def from_errors(cls, errors: Sequence[float]) -> ErrorStatistics:
        """Summarize signed relative `errors`."""
        median, p90 = np.percentile(np.abs(errors), [50, 90]).tolist()
        return cls(count=len(errors), median=median, p90=p90)

    def __str__(self) -> str:
        return f"{self.median:.1%} median, {self.p90:.1%} at the 90th percentile"


@attrs.frozen(kw_only=True)
class ProfileRow:
    """A profiled kernel and its prediction. All runs of the kernel share one row.

    Attributes:
        name: The kernel's name in the profile.
        operator: The operator type, as the profile spells it.
        lines: The line numbers of its runs in the file.
        case: The profiled problem, with the library's probable tiling. The tiling is None if the
            library first converts the problem to another layout, dtype or broadcast.
        timing: What was simulated: the library's kernel, with its overheads and its context.
        assumed: The assumptions made where the profile is ambiguous.
        measured_us: The median measured time.
        total_us: The sum of the measured times.
        predicted_us: The simulated time, including the launch.
        measured_busy_us: The measured busy time by pipe, where the profile has it.
        predicted_busy_us: The simulated busy time by pipe, averaged over the cores.
        instructions: The number of simulated instructions.
    """

    name: str
    operator: str
    lines: tuple[int, ...]
    case: Case
    timing: MeasuredTiming = attrs.field(repr=False)
    assumed: tuple[str, ...]
    measured_us: float
    total_us: float
    predicted_us: float
    measured_busy_us: Mapping[str, float]
    predicted_busy_us: Mapping[str, float]
    instructions: int

    @property
    def error(self) -> float:
        """The signed relative error, `predicted_us / measured_us - 1`."""
        return self.predicted_us / self.measured_us - 1

    def to_dict(self) -> dict[str, object]:
        """Return the row as JSON-serializable data, with the case's problem, cores and L2 state."""
        is_serialized = attrs.filters.exclude("case", "timing")
        return attrs.asdict(self, recurse=False, filter=is_serialized) | {
            "problem": describe_problem(self.case.problem),
            "cores": self.case.cores,
            "l2": self.case.l2,
            "error": self.error,
        }


@attrs.frozen(kw_only=True)
class LeftOutRow:
    """A profiled kernel that was not simulated.

    Attributes:
        name: The kernel's name in the profile.
        operator: The operator type, as the profile spells it.
        lines: The line numbers of its runs in the file.
        total_us: The sum of the measured times.
        reason: Why it was not simulated.
        is_on_ai_cores: False for communication, and for kernels on other processors.
    """

    name: str
    operator: str
    lines: tuple[int, ...]
    total_us: float
    reason: str
    is_on_ai_cores: bool


@attrs.frozen(kw_only=True, repr=False)
class ProfileComparison:
    """The result of `compare_profile`. `str` formats it as a report.

    Attributes:
        path: The profile file.
        platform: The simulated platform.
        l2: The L2 state at the start of each kernel, or None if it was inferred. Each row's is
            `case.l2`.
        rows: The kernels that were simulated.
        left_out: The kernels that were not.
        other_clock_mhz: The clock frequency that the profile's cycle counters imply, if it differs
            from the platform's. Otherwise None.
    """

    path: Path
    platform: Platform
    l2: L2State | None
    rows: tuple[ProfileRow, ...]
    left_out: tuple[LeftOutRow, ...]
    other_clock_mhz: float | None

    @property
    def errors(self) -> ErrorStatistics | None:
        """The error statistics of `rows`, or None if there are no rows."""
        return ErrorStatistics.from_errors([row.error for row in self.rows]) if self.rows else None

    @property
    def ai_core_us(self) -> float:
        """The measured time of all runs on the AI cores, which excludes communication."""
        left_out_us = sum(row.total_us for row in self.left_out if row.is_on_ai_cores)
        return sum(row.total_us for row in self.rows) + left_out_us

    @property
    def coverage(self) -> float:
        """The fraction of `ai_core_us` that `rows` account for."""
        return sum(row.total_us for row in self.rows) / (self.ai_core_us or 1)

    @property
    def missing_operators(self) -> dict[str, float]:
        """The fraction of `ai_core_us` that was not simulated, by operator, in descending order."""
        shares: dict[str, float] = {}
        total_us = self.ai_core_us or 1
        for row in self.left_out:
            if row.is_on_ai_cores:
                shares[row.operator] = shares.get(row.operator, 0) + row.total_us / total_us
        return dict(sorted(shares.items(), key=lambda item: -item[1]))

    def to_dict(self) -> dict[str, object]:
        """Return the comparison as JSON-serializable data."""
        return {
            "platform": self.platform.label,
            "l2": self.l2,
            "other_clock_mhz": self.other_clock_mhz,
            "errors": self.errors and attrs.asdict(self.errors),
            "coverage": self.coverage,
            "missing_operators": self.missing_operators,
            "rows": [row.to_dict() for row in self.rows],
            "left_out": list(map(attrs.asdict, self.left_out)),
        }

    def __repr__(self) -> str:
        return _format_comparison(self)


@attrs.frozen(kw_only=True, repr=False)
class Calibration:
    """The result of `calibrate`. Its error statistics count each distinct problem once.

    Attributes:
        platform: The fitted platform.
        changes: The (old, new) value of each changed field.
        undetermined: The fields that the times are insensitive to, which keep their values.
        before: The errors of the initial platform.
        fitted: The in-sample errors of the fitted platform.
        cross_validated: The out-of-sample errors, which are the ones to quote.
        warnings: The reasons why `platform` is not marked as calibrated. Empty if it is.
        comparison: The comparison of the profile with the initial platform.
        output: The file that the platform was written to, or None.
    """

    platform: Platform
    changes: Mapping[str, tuple[float, float]]
    undetermined: tuple[str, ...]
    before: ErrorStatistics
    fitted: ErrorStatistics
    cross_validated: ErrorStatistics
    warnings: tuple[str, ...]
    comparison: ProfileComparison
    output: Path | None

    def to_dict(self) -> dict[str, object]:
        """Return the calibration as JSON-serializable data."""
        return {
            "platform": self.platform.name,
            "output": self.output and str(self.output),
            "changes": {
                name: {"old": old, "new": new} for name, (old, new) in self.changes.items()
            },
            "undetermined": list(self.undetermined),
            "calibrated": self.platform.calibrated,
            "warnings": list(self.warnings),
            **{name: attrs.asdict(getattr(self, name)) for name in _ERROR_FIELDS},
            "left_out": list(map(attrs.asdict, self.comparison.left_out)),
        }

    def __repr__(self) -> str:
        return _format_calibration(self)


def is_other_clock(clock_mhz: float, platform: Platform) -> bool:
    """Return whether the measured `clock_mhz` differs significantly from that of `platform`."""
    return abs(clock_mhz / platform.clock_mhz - 1) > CLOCK_TOLERANCE


def format_clock_mismatch(clock_mhz: float, platform: Platform) -> str:
    return (
        f"the profile's counters give {clock_mhz:,.0f} MHz, but {platform.name} has "
        f"{platform.clock_mhz:,.0f}; choose the platform of your device"
    )


def format_left_out_rows(rows: Sequence[LeftOutRow]) -> Iterator[str]:
    """Yield report lines that group `rows` by reason and operator, in descending order of time."""
    by_reason: dict[str, dict[str, list[LeftOutRow]]] = {}
    for row in sorted(rows, key=lambda row: -row.total_us):
        by_reason.setdefault(row.reason, {}).setdefault(row.operator, []).append(row)
    for index, (reason, by_operator) in enumerate(by_reason.items()):
        operators = (f"{name} ({_format_lines(group)})" for name, group in by_operator.items())
        label = "" if index else "left out"
        yield from wrap_labelled_text(label, f"{', '.join(operators)}: {reason}")


def _format_comparison(comparison: ProfileComparison) -> str:
    platform = comparison.platform
    assumptions = dict.fromkeys(text for row in comparison.rows for text in row.assumed)
    footnotes = {text: number for number, text in enumerate(assumptions, start=1)}
    table = [["line", "name", "problem", "runs", "L2", "measured", "simulated", "error", "assumes"]]
    for row in comparison.rows:
        marks = ",".join(str(footnotes[text]) for text in row.assumed)
        times = f"{row.measured_us:,.1f}", f"{row.predicted_us:,.1f}", f"{row.error:+.1%}"
        problem = _format_problem(row.case.problem)
        cells = str(row.lines[0]), row.name, problem, str(len(row.lines)), row.case.l2
        table.append([*cells, *times, marks])
    footnote_text = "; ".join(f"({number}) {text}" for text, number in footnotes.items())
    summary = [
        *wrap_labelled_text("error", str(comparison.errors or "")),
        *wrap_labelled_text("covers", _format_coverage(comparison)),
        *wrap_labelled_text("missing", _format_missing_operators(comparison)),
        *wrap_labelled_text("assumes", footnote_text),
    ]
    if comparison.other_clock_mhz:
        mismatch = format_clock_mismatch(comparison.other_clock_mhz, platform)
        summary += wrap_labelled_text("CLOCK", mismatch)
    heading = [
        f"{comparison.path.name} compared with {format_platform(platform)}",
        *wrap_labelled_text(
            "times",
            "microseconds, including the launch. Measured is the median of a kernel's runs. "
            "Simulated uses the default tiling, the profile's block count, and "
            f"{_format_l2_state(comparison)}.",
        ),
    ]
    return join_sections(
        heading,
        format_table(table, "<<<><>>><"),
        summary,
        format_left_out_rows(comparison.left_out),
    )


def _format_calibration(calibration: Calibration) -> str:
    comparison = calibration.comparison
    errors = [["error", "problems", "median", "90th percentile"]]
    for name in _ERROR_FIELDS:
        statistics = getattr(calibration, name)
        cells = str(statistics.count), f"{statistics.median:.1%}", f"{statistics.p90:.1%}"
        errors.append([name.replace("_", "-"), *cells])
    changes = [[name, f"{old:,g}", f"{new:,g}"] for name, (old, new) in calibration.changes.items()]
    unchanged = ", ".join(calibration.undetermined)
    has_no_gain = calibration.cross_validated.median >= calibration.before.median
    warning = "the fit does not reduce the cross-validated error; keep the original platform"
    l2_text = _format_l2_state(comparison)
    written = f"to {calibration.output}" if calibration.output else "nothing: no output was given"
    summary = [
        *wrap_labelled_text("unchanged", unchanged and f"the times are insensitive to {unchanged}"),
        *wrap_labelled_text("covers", _format_coverage(comparison)),
        *wrap_labelled_text("NO GAIN", warning if has_no_gain else ""),
        *wrap_labelled_text("WARNING", _format_warnings(calibration.warnings)),
        *wrap_labelled_text("written", written),
    ]
    return join_sections(
        [f"{comparison.platform.label} fitted to {comparison.path.name}, with {l2_text}"],
        format_table(errors),
        format_table([["field", "old", "new"], *changes]),
        summary,
        format_left_out_rows(comparison.left_out),
    )


def _format_warnings(warnings: Sequence[str]) -> str:
    return f"the platform is marked uncalibrated: {'; '.join(warnings)}" if warnings else ""


def _format_l2_state(comparison: ProfileComparison) -> str:
    return f"a {comparison.l2} L2" if comparison.l2 else "inferred L2 states"


def _format_coverage(comparison: ProfileComparison) -> str:
    simulated_count = sum(len(row.lines) for row in comparison.rows)
    missing_count = sum(len(row.lines) for row in comparison.left_out if row.is_on_ai_cores)
    return (
        f"{comparison.coverage:.0%} of the AI-core time, in {simulated_count:,} of its "
        f"{simulated_count + missing_count:,} rows"
    )


def _format_missing_operators(comparison: ProfileComparison) -> str:
    shares = list(comparison.missing_operators.items())
    if remainder := shares[_MAX_OPERATORS_LISTED:]:
        total_share = sum(share for _, share in remainder)
        shares[_MAX_OPERATORS_LISTED:] = [(f"{len(remainder)} more", total_share)]
    return ", ".join(f"{operator} {share:.1%}" for operator, share in shares)


def _format_lines(rows: Sequence[LeftOutRow]) -> str:
    lines = sorted(line for row in rows for line in row.lines)
    if len(lines) > _MAX_LINES_LISTED:
        return f"{len(lines):,} rows from line {lines[0]}"
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}"


def _format_problem(problem: AnyProblem) -> str:
    fields = describe_problem(problem)
    default = _ELEMENTWISE_TEMPLATE if isinstance(problem, Elementwise) else _UNARY_TEMPLATE
    template = _PROBLEM_TEMPLATES.get(type(problem).__name__, default)
    texts = {name: format_value(value) for name, value in fields.items()}
    batch = f" batch={fields['batch']}" if fields.get("batch") else ""
    return template.format_map(texts) + batch + (" +bias" if fields.get("bias") else "")
