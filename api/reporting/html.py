"""The HTML report: a single self-contained page with embedded SVG figures."""

import base64
import html
import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

from cubesim.descriptions import describe_tiling
from cubesim.explain.explaining import explain_result
from cubesim.explain.explanation import format_tables
from cubesim.platforms.part_names import translate_part_names
from cubesim.platforms.support.file_io import PathLike, to_path, write_atomically
from cubesim.reporting import network_html, summary_plots, templates, timeline_plots
from cubesim.reporting.arguments import CycleWindow, ResultsLike, get_display_name, name_results
from cubesim.reporting.core_overview import CoreOverview, collect_overview, draw_overview
from cubesim.reporting.timeline_panels import TimelinePanel, collect_panels
from cubesim.runtime.formatting import format_percentage, format_platform, format_size
from cubesim.runtime.result import Result, record_to_dict
from cubesim.runtime.text_report import (
    format_core_usage,
    format_expected_error,
    format_l2_state,
    format_sample,
    list_buffer_contents,
)
from cubesim.tuner.result import Tuning
lazy from cubesim.networks.results import NetworkResult

type _ColumnGetter = Callable[[Result], Mapping[str, object]]  # one result's cells, by row label

_DETAIL_INSTRUCTION_COUNT = 400


class _TableRow(NamedTuple):
    label: str
    cells: list[str]

    @property
    def has_differences(self) -> bool:
        return len(set(self.cells)) > 1


class HtmlReport(str):
    """A complete HTML document. Jupyter displays it in an iframe, which isolates its styles."""

    def _repr_html_(self) -> str:
        style = "width:100%;height:80vh;border:0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self)}"></iframe>'

    def __repr__(self) -> str:
        return f"<cubesim report: {len(self):,} characters of HTML>"


def html_report(
    results: ResultsLike | NetworkResult, *, tuning: Tuning | None = None, title: str | None = None
) -> HtmlReport:
    """Render tables and figures for one result, or for several side by side.

    Args:
        results: One result, or a list or a dict by name of up to 8. The return value of
            `time_network` gives a page that ranks the network's layers.
        tuning: The return value of `tune`, to add its Pareto front.
        title: The page title. Defaults to the operator and platform names.

    Returns:
        The HTML document, as a string. It has no scripts and loads no external resources.

    Raises:
        ProblemError: `results` or `tuning` is invalid.
    """
    if isinstance(results, NetworkResult):
        return HtmlReport(network_html.render_network_page(results, tuning, title))
    named_results = name_results(results)
    runs = [result for _, result in named_results]
    front = None if tuning is None else summary_plots.plot_front(tuning)
    # Timelines and explanations time a whole run again, which is what a sample avoids.
    exact_results = [] if any(run.is_extrapolated for run in runs) else named_results
    overview_panels, detail_panels = (
        _collect_report_panels(exact_results) if exact_results else ([], [])
    )
    max_cycles = max(max(run.cycles for run in runs), 1)
    core_overviews = [collect_overview(name, run, max_cycles) for name, run in exact_results]
    explanations = [explain_result(run) for _, run in exact_results]
    figures = {
        "cores": draw_overview(core_overviews, max_cycles) if exact_results else None,
        "traffic": summary_plots.draw_traffic(named_results),
        "timeline": timeline_plots.draw_timeline(overview_panels) if exact_results else None,
        "detail": timeline_plots.draw_timeline(detail_panels) if detail_panels else None,
        "stalls": summary_plots.plot_stalls(results),
        "occupancy": timeline_plots.draw_occupancy(overview_panels) if exact_results else None,
        "roofline": summary_plots.plot_roofline(results),
        "front": front,
    }
    run_titles = (f"{get_display_name(run)} on {run.platform.label}" for run in runs)
    return HtmlReport(
        templates.render_template(
            "page.html",
            title=", ".join(dict.fromkeys(run_titles)) if title is None else title,
            names=[name for name, _ in named_results],
            results=runs,
            tables={name: _build_rows(runs, get_column) for name, get_column in _TABLES.items()},
            phase_rows=_merge_columns(list(map(_get_phase_column, core_overviews))),
            explanations=explanations,
            format_tables=format_tables,
            relative_cycles=list(_format_relative_cycles(runs)),
            images={name: figure and _encode_data_url(figure) for name, figure in figures.items()},
            translate_part_names=partial(translate_part_names, runs[0].platform),
        )
    )


def write_report(
    results: ResultsLike | NetworkResult,
    path: PathLike,
    *,
    tuning: Tuning | None = None,
    title: str | None = None,
) -> None:
    """Write the page that `html_report` returns to a file.

    Args:
        results: One result, or a list or a dict by name of up to 8. The return value of
            `time_network` gives a page that ranks the network's layers.
        path: The output file, which is replaced atomically.
        tuning: The return value of `tune`, to add its Pareto front.
        title: The page title. Defaults to the operator and platform names.

    Raises:
        CubesimError: An argument is invalid, or `path` cannot be written.
    """
    page = html_report(results, tuning=tuning, title=title)
    write_atomically(to_path(path), page.encode(errors="replace").decode())


def _collect_report_panels(
    named_results: Sequence[tuple[str, Result]],
) -> tuple[list[TimelinePanel], list[TimelinePanel]]:
    """Return panels of the whole runs and, for long runs, of equal windows at their midpoints."""
    max_cycles = max(max(result.cycles for _, result in named_results), 1)
    detail_cycles = min(_get_detail_cycles(result) or max_cycles for _, result in named_results)
    overview_panels, detail_panels = [], []
    for name, result in named_results:
        windows = [CycleWindow(0, max_cycles)]
        if 2 * detail_cycles < max_cycles:
            start_cycle = max(result.cycles - detail_cycles, 0) // 2
            windows.append(CycleWindow(start_cycle, start_cycle + detail_cycles))
        panels = collect_panels(name, result, None, windows)
        overview_panels += panels[0]
        detail_panels += panels[1] if len(panels) > 1 else []
    return overview_panels, detail_panels


def _get_detail_cycles(result: Result) -> int:
    """Return the mean duration of _DETAIL_INSTRUCTION_COUNT instructions on one core."""
    instruction_count = max(sum(result.instructions.values()), 1)
    return sum(result.core_cycles) * _DETAIL_INSTRUCTION_COUNT // instruction_count


def _encode_data_url(figure: Figure) -> str:
    image = io.BytesIO()
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rc("svg", fonttype="none", hashsalt="cubesim")
        matplotlib.rc("text", parse_math=True)
        # The browser renders the text, so glyphs that matplotlib's fonts lack do not matter.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def _build_rows(results: Sequence[Result], get_column: _ColumnGetter) -> list[_TableRow]:
    columns = [
        {
            translate_part_names(result.platform, label): str(cell)
            for label, cell in get_column(result).items()
        }
        for result in results
    ]
    return _merge_columns(columns)


def _get_phase_column(overview: CoreOverview) -> dict[str, str]:
    return {
        name: f"{end - start:,} cycles, {format_percentage(end - start, overview.result.cycles)}"
        for name, start, end in overview.phases
    }


def _merge_columns(columns: Sequence[Mapping[str, str]]) -> list[_TableRow]:
    labels = dict.fromkeys(label for column in columns for label in column)
    return [_TableRow(label, [column.get(label, "") for column in columns]) for label in labels]


def _format_relative_cycles(results: Sequence[Result]) -> Iterator[str]:
    """Yield each result's change in cycles relative to the first result."""
    first_cycles = results[0].cycles
    for index, result in enumerate(results):
        if index and first_cycles and result.cycles != first_cycles:
            change = result.cycles / first_cycles - 1
            yield f"{abs(change):,.1%} {'more' if change > 0 else 'fewer'} than the first"
        else:
            yield "equal to the first" if index and result.cycles == first_cycles else ""


def _get_summary_column(result: Result) -> dict[str, str]:
    roofline_cycles = result.roofline.cycles
    cells = {
        "platform": format_platform(result.platform),
        "time including launch": f"{result.time_us:,.2f} µs{format_l2_state(result)}",
        "expected error": format_expected_error(result),
        "roofline": f"{roofline_cycles:,} cycles, "
        f"{format_percentage(roofline_cycles, result.cycles)} of the run",
        "cores": format_core_usage(result),
    }
    if result.is_extrapolated:
        cells["sample"] = format_sample(result)
    if result.cube_macs:
        useful = f", {format_percentage(result.useful_macs, result.cube_macs)} useful"
        cells["MACs"] = f"{result.cube_macs:,}{useful if result.useful_macs else ''}"
    return cells


def _get_tiling_column(result: Result) -> dict[str, object]:
    fields = describe_tiling(result.tiling)
    return {"tiling origin": result.tiling_origin, **fields} if fields else {}


_TABLES: dict[str, _ColumnGetter] = {
    "Summary": _get_summary_column,
    "Problem": lambda result: record_to_dict(result.problem),
    "Tiling": _get_tiling_column,
    "Busy cycles on the slowest core": lambda result: {
        name: f"{pipe.busy_cycles:,} ({format_percentage(pipe.busy_cycles, result.cycles)})"
        for name, pipe in result.labelled_pipes.items()
        if pipe.busy_cycles
    },
    "Buffers": lambda result: (
        {
            name: f"peak {format_size(usage.peak_bytes)}, mean {format_size(usage.mean_bytes)}"
            for name, usage in result.buffers.items()
            if usage.reserved_bytes
        }
        | {f"in {name}": ", ".join(items) for name, items in list_buffer_contents(result).items()}
    ),
    "Traffic of all cores": lambda result: {
        path: format_size(size) for path, size in result.traffic_bytes.items() if size
    },
    "Instructions of all cores": lambda result: {
        name: f"{count:,}" for name, count in result.instructions.items()
    },
}
