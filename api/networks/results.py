"""The simulated times of a network, as records and as a text report."""

from collections.abc import Iterable, Iterator

import attrs

from cubesim.cases.case import Case
from cubesim.cases.layers import PASSES, LeftOut, parse_pass_names
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import ProblemError
from cubesim.runtime.formatting import (
    format_platform,
    format_table,
    join_sections,
    wrap_labelled_text,
)
from cubesim.runtime.text_report import TIME_COVERS
from cubesim.simulator import L2State


@attrs.frozen(kw_only=True)
class PassTime:
    """The simulated time of one run of one pass of a layer, including the launch.

    Attributes:
        layer: The layer's name.
        pass_name: "forward", "dgrad" or "wgrad".
        count: How many times the network runs the layer.
        case: The simulated case, with the tuned tiling or, without tuning, the default one.
        default_us: The time with the default tiling.
        tuned_us: The time with the tuned tiling, or None without tuning.
        conversion_us: The time to convert the pass's tensors from and to PyTorch's layout.
        needs_custom_kernel: Whether the vendor's kernel cannot run the tuned tiling.
        is_extrapolated: Whether any of these times is extrapolated from a sample.
    """

    layer: str
    pass_name: str
    count: int
    case: Case
    default_us: float
    tuned_us: float | None
    conversion_us: float
    needs_custom_kernel: bool
    is_extrapolated: bool = False


@attrs.frozen(kw_only=True)
class TotalTime:
    """A sum of pass times, each weighted by its layer's `count`.

    Attributes:
        default_us: The simulated time with the default tilings.
        tuned_us: The simulated time with the tuned tilings, or None without tuning.
        conversion_us: The simulated time of the layout conversions, which the others exclude.
    """

    default_us: float
    tuned_us: float | None
    conversion_us: float

    @property
    def gain(self) -> float | None:
        """`default_us / tuned_us`, or None without tuning."""
        return self.default_us / self.tuned_us if self.tuned_us else None


@attrs.frozen(kw_only=True, repr=False)
class NetworkResult:
    """The result of `time_network`. `str` formats it as a report.

    Attributes:
        name: The network's name.
        platform: The simulated platform.
        l2: The L2 state at the start of each pass.
        is_tuned: Whether the passes were tuned.
        times: One record per convolution or matmul pass that the platform can run.
        elementwise_times: The same for activations and residual adds, which `total` excludes.
        left_out: The parts of the network that cubesim does not simulate.
        failed: The passes that the platform cannot run, named "layer/pass".
    """

    name: str
    platform: Platform
    l2: L2State
    is_tuned: bool
    times: tuple[PassTime, ...]
    elementwise_times: tuple[PassTime, ...] = ()
    left_out: tuple[LeftOut, ...]
    failed: tuple[LeftOut, ...]

    @property
    def elementwise_us(self) -> float:
        """The sum of `elementwise_times`, each weighted by its layer's `count`."""
        return float(sum(time.default_us * time.count for time in self.elementwise_times))

    @property
    def extrapolated_passes(self) -> list[str]:
        """The passes, named "layer/pass", that have a time extrapolated from a sample."""
        times = (*self.times, *self.elementwise_times)
        return [f"{time.layer}/{time.pass_name}" for time in times if time.is_extrapolated]

    @property
    def is_extrapolated(self) -> bool:
        """Whether any time is extrapolated from a sample."""
        return bool(self.extrapolated_passes)

    def get_failures(self, passes: str | Iterable[str] = PASSES) -> list[LeftOut]:
        """Return the entries of `failed` that belong to `passes`, one name or several."""
        suffixes = tuple(f"/{name}" for name in parse_pass_names(passes))
        return [failure for failure in self.failed if failure.name.endswith(suffixes)]

    def total(
        self, passes: str | Iterable[str] = PASSES, *, skip_failed: bool = False
    ) -> TotalTime:
        """Sum the times of some passes over all layers.

        Args:
            passes: One or more of "forward", "dgrad" and "wgrad".
            skip_failed: Whether to omit failed passes instead of raising.

        Returns:
            The sums, with each layer weighted by its `count`.

        Raises:
            ProblemError: A pass name is unknown, or a selected pass failed without `skip_failed`.
        """
        pass_names = parse_pass_names(passes)
        if not skip_failed and (failures := self.get_failures(pass_names)):
            raise ProblemError(
                f"{self.name} has no total, since {len(failures)} of its passes failed "
                f"({failures[0].name}: {failures[0].reason}); pass skip_failed=True to sum the rest"
            )
        times = [time for time in self.times if time.pass_name in pass_names]

        def sum_field(field: str) -> float:
            return float(sum(getattr(time, field) * time.count for time in times))

        return TotalTime(
            default_us=sum_field("default_us"),
            tuned_us=sum_field("tuned_us") if self.is_tuned else None,
            conversion_us=sum_field("conversion_us"),
        )

    def records(self) -> list[dict[str, object]]:
        """Return `times` as flat dicts without `case`, suitable for `pandas.DataFrame`."""
        return _make_records(self.times)

    def to_dict(self) -> dict[str, object]:
        """Return the result as JSON-serializable data. A total with a failed pass holds None."""

        def describe_total(passes: str | Iterable[str]) -> dict[str, float | None]:
            total = attrs.asdict(self.total(passes, skip_failed=True))
            return dict.fromkeys(total) if self.get_failures(passes) else total

        totals = {name: describe_total(name) for name in PASSES} | {"all": describe_total(PASSES)}
        return {
            "name": self.name,
            "platform": self.platform.label,
            "calibrated": self.platform.calibrated,
            "l2": self.l2,
            "is_extrapolated": self.is_extrapolated,
            "times": self.records(),
            "totals": totals,
            "elementwise_times": _make_records(self.elementwise_times),
            "elementwise_us": self.elementwise_us,
            "left_out": list(map(attrs.asdict, self.left_out)),
            "failed": list(map(attrs.asdict, self.failed)),
        }

    def __str__(self) -> str:
        return _format_report(self)

    def __repr__(self) -> str:
        if self.failed:
            counts = f"{len(self.failed)} of {len(self.failed) + len(self.times)}"
            return f"<NetworkResult of {self.name}: no total, {counts} passes failed>"
        origin = "extrapolated" if self.is_extrapolated else "simulated"
        return f"<NetworkResult of {self.name}: {self.total().default_us:,.0f} {origin} us>"


def group_by_layer(times: Iterable[PassTime]) -> dict[str, dict[str, PassTime]]:
    """Return `times` by layer name, and then by pass name."""
    by_layer: dict[str, dict[str, PassTime]] = {}
    for time in times:
        by_layer.setdefault(time.layer, {})[time.pass_name] = time
    return by_layer


def group_by_reason(parts: Iterable[LeftOut]) -> dict[str, list[str]]:
    """Return the names of `parts` by reason."""
    by_reason: dict[str, list[str]] = {}
    for part in parts:
        by_reason.setdefault(part.reason, []).append(part.name)
    return by_reason


def _make_records(times: Iterable[PassTime]) -> list[dict[str, object]]:
    return [attrs.asdict(time, filter=attrs.filters.exclude("case")) for time in times]


def _format_report(result: NetworkResult) -> str:
    passes = [name for name in PASSES if any(time.pass_name == name for time in result.times)]
    needs_custom_kernel = any(time.needs_custom_kernel for time in result.times)
    footnote = "these tuned tilings need a custom kernel: the vendor's kernel cannot run them"
    time_scope = (
        f"microseconds, including the launch; {TIME_COVERS}, from a {result.l2} L2. "
        "A layer's row shows one run, and the totals include every run."
    )
    conversion_scope = (
        "conversion of each pass's tensors from and to PyTorch's layout, which no other column "
        "includes"
    )
    elementwise_total = (
        f"{result.elementwise_us:,.1f} us for these activations and residual adds as separate "
        "kernels, which the totals exclude"
    )
    sampled = f"extrapolated, and checked only in part: {', '.join(result.extrapolated_passes)}"
    title = f"{result.name} on {format_platform(result.platform)}"
    return join_sections(
        [title, *wrap_labelled_text("simulated", time_scope)],
        format_table(list(_make_layer_rows(result, passes))),
        wrap_labelled_text("*", footnote if needs_custom_kernel else ""),
        wrap_labelled_text("sample", sampled if result.is_extrapolated else ""),
        format_table(list(_make_total_rows(result, passes))),
        wrap_labelled_text("layouts", conversion_scope),
        format_table(list(_make_elementwise_rows(result))),
        wrap_labelled_text("extra", elementwise_total if result.elementwise_times else ""),
        _format_omissions("CANNOT RUN", result.failed),
        _format_omissions("left out", result.left_out),
    )


def _make_layer_rows(result: NetworkResult, passes: list[str]) -> Iterator[list[str]]:
    columns_per_pass = 1 + result.is_tuned
    headings = [heading for name in passes for heading in (name, "tuned")[:columns_per_pass]]
    yield ["layer", "runs", *headings, "layouts"]
    for layer, times in group_by_layer(result.times).items():
        cells = [
            cell
            for name in passes
            for cell in _format_pass_cells(times.get(name))[:columns_per_pass]
        ]
        conversion_us = sum(time.conversion_us for time in times.values())
        yield [layer, str(next(iter(times.values())).count), *cells, _format_time(conversion_us)]


def _make_elementwise_rows(result: NetworkResult) -> Iterator[list[str]]:
    passes = ("forward", "dgrad")
    yield ["elementwise layer", "runs", *passes]
    for layer, times in group_by_layer(result.elementwise_times).items():
        cells = [_format_pass_cells(times.get(name))[0] for name in passes]
        yield [layer, str(next(iter(times.values())).count), *cells]


def _format_pass_cells(time: PassTime | None) -> tuple[str, str]:
    if time is None:
        return "-", "-"
    footnote_mark = "*" if time.needs_custom_kernel else ""
    return _format_time(time.default_us), footnote_mark + _format_time(time.tuned_us)


def _make_total_rows(result: NetworkResult, passes: list[str]) -> Iterator[list[str]]:
    def format_row(label: str, selected_passes: Iterable[str]) -> list[str]:
        total = result.total(selected_passes, skip_failed=True)
        if failures := result.get_failures(selected_passes):
            label += f" (without {len(failures)} failed)"
        tuned = [_format_time(total.tuned_us), f"{total.gain or 1:.2f}x"] * result.is_tuned
        return [label, _format_time(total.default_us), *tuned, _format_time(total.conversion_us)]

    yield ["total", "default", *["tuned", "gain"] * result.is_tuned, "layouts"]
    yield from (format_row(name, [name]) for name in passes)
    yield format_row("all", PASSES)


def _format_omissions(label: str, parts: Iterable[LeftOut]) -> Iterator[str]:
    for index, (reason, names) in enumerate(group_by_reason(parts).items()):
        yield from wrap_labelled_text("" if index else label, f"{reason}: {', '.join(names)}")


def _format_time(time_us: float | None) -> str:
    return f"{time_us:,.1f}" if time_us else "-"
