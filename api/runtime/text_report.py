"""The text report of a result."""

import textwrap
from collections.abc import Iterator, Sequence

from cubesim.kernels.frontends.source import KernelSource
from cubesim.platforms.expected_errors import explain_missing_evidence
from cubesim.platforms.part_names import translate_part_names
from cubesim.runtime.bottleneck import describe_bottleneck
from cubesim.runtime.formatting import (
    LINE_WIDTH,
    format_fields,
    format_percentage,
    format_platform,
    format_size,
    format_table,
    join_sections,
    wrap_labelled_text,
)
from cubesim.runtime.metrics import RunMetrics

TIME_COVERS = "the kernel alone, on tensors already in its layout"

_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"


def format_title(result: RunMetrics) -> str:
    """Return "<problem type> on <platform>"."""
    return f"{type(result.problem).__name__} on {format_platform(result.platform)}"


def format_result(result: RunMetrics) -> str:
    """Return the multi-line summary that `str(result)` prints."""
    heading = [format_title(result), *wrap_labelled_text("problem", format_fields(result.problem))]
    if result.tiling:
        tiling_text = f"({result.tiling_origin}) {format_fields(result.tiling)}"
        heading += wrap_labelled_text("tiling", tiling_text)
    traffic = [
        f"{translate_part_names(result.platform, path)} {format_size(size_bytes)}"
        for path, size_bytes in result.traffic_bytes.items()
        if size_bytes
    ]
    instructions = [f"{name} {count:,}" for name, count in result.instructions.items()]
    notes = [line for note in result.notes for line in wrap_labelled_text("note", note)]
    return join_sections(
        heading,
        _format_summary(result),
        format_table(list(_format_pipe_rows(result)), "<>><"),
        [
            *format_table(list(_format_buffer_rows(result))),
            *(
                line
                for name, items in list_buffer_contents(result).items()
                for line in _wrap_items(f"in {translate_part_names(result.platform, name)}", items)
            ),
        ],
        _wrap_items("traffic", traffic or ["none"]) + _wrap_items("issued", instructions),
        textwrap.wrap(describe_bottleneck(result), LINE_WIDTH) + notes,
    )


def format_l2_state(result: RunMetrics) -> str:
    """Return a clause that states the initial L2 state, or "" if the run never accessed L2."""
    clause = translate_part_names(result.platform, f", from a {result.l2} L2")
    return clause if result.l2_requested_bytes else ""


def format_sample(result: RunMetrics) -> str:
    """State which part of an extrapolated run was simulated and checked; "" for an exact run."""
    if not (sample := result.sample):
        return ""
    return (
        f"extrapolated from {sample.simulated_instructions:,} of about "
        f"{sum(result.instructions.values()):,} instructions, whose operands were checked. The "
        f"first {sample.checked_instructions:,} over all cores were checked for on-chip hazards, "
        "and accesses to GM were not checked"
    )


def format_expected_error(result: RunMetrics) -> str:
    """State the cross-validated error of the time, or why there is no evidence for one."""
    if error := result.expected_error:
        return (
            f"{error.median:.0%} median, {error.p90:.0%} at the 90th percentile, on "
            f"{error.count} held-out timings from {error.chips}"
        )
    if result.tiling is None:
        return "no evidence: the kernel is user-defined"
    reason = explain_missing_evidence(result.platform)
    return (
        f"no evidence: {reason or 'too few timings of this operator on this chip were available'}"
    )


def format_core_usage(result: RunMetrics) -> str:
    """Return the number of cores used and their load imbalance."""
    core_count = result.job.operator.count_total_cores(
        result.problem, result.platform, result.job.cores
    )
    usage = f"{result.cores_used} of {core_count} used"
    return f"{usage}, the slowest at {result.imbalance:.2f}x the mean"


def _format_summary(result: RunMetrics) -> Iterator[str]:
    roofline = result.roofline
    bound = "compute" if roofline.compute_cycles >= roofline.bandwidth_cycles else "bandwidth"
    yield from wrap_labelled_text(
        "simulated",
        f"{result.cycles:,} cycles, {result.time_us:,.2f} us including launch; {TIME_COVERS}"
        + format_l2_state(result),
    )
    yield from wrap_labelled_text("sample", format_sample(result))
    yield from wrap_labelled_text("error", format_expected_error(result))
    efficiency = format_percentage(roofline.cycles, result.cycles)
    yield from wrap_labelled_text(
        "roofline", f"{roofline.cycles:,} cycles ({bound}), {efficiency} of the run"
    )
    yield from wrap_labelled_text("cores", format_core_usage(result))
    if result.cube_macs:
        useful = f", {format_percentage(result.useful_macs, result.cube_macs)} useful"
        text = f"{result.cube_macs:,} performed{useful if result.useful_macs else ''}"
        yield from wrap_labelled_text("MACs", text)


def _format_pipe_rows(result: RunMetrics) -> Iterator[Sequence[str]]:
    yield "pipe", "busy cycles", "busy", "stalled on"
    for name, pipe in result.labelled_pipes.items():
        if pipe.busy_cycles:
            stalls = sorted(pipe.stall_cycles.items(), key=lambda item: -item[1])
            causes = ", ".join(
                f"{cause} {format_percentage(count, result.cycles)}"
                for cause, count in stalls
                if count >= result.cycles / 100
            )
            yield (
                translate_part_names(result.platform, name),
                f"{pipe.busy_cycles:,}",
                format_percentage(pipe.busy_cycles, result.cycles),
                translate_part_names(result.platform, causes),
            )


def list_buffer_contents(result: RunMetrics) -> dict[str, list[str]]:
    """Return by memory the names and sizes of a user-defined kernel's buffers and queues."""
    return {
        memory: [f"{name} {format_size(size)}" for name, size in sizes.items()]
        for memory, usage in result.buffers.items()
        if isinstance(result.problem, KernelSource) and (sizes := usage.reserved_bytes_by_name)
    }


def _format_buffer_rows(result: RunMetrics) -> Iterator[Sequence[str]]:
    yield "buffer", "capacity", "reserved", "peak", "mean"
    for name, usage in result.buffers.items():
        if usage.reserved_bytes:
            sizes = usage.capacity_bytes, usage.reserved_bytes, usage.peak_bytes, usage.mean_bytes
            yield translate_part_names(result.platform, name), *map(format_size, sizes)


def _wrap_items(label: str, items: list[str]) -> list[str]:
    """Wrap a labelled list, breaking lines only between items."""
    text = ", ".join(item.replace(" ", _NO_BREAK_SPACE) for item in items)
    return [line.replace(_NO_BREAK_SPACE, " ") for line in wrap_labelled_text(label, text)]
