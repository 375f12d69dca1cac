"""Export a run in Chrome's JSON trace event format, for Perfetto."""

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial

import numpy as np

from cubesim.platforms.part_names import translate_part_names
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import LimitError
from cubesim.platforms.support.file_io import PathLike, to_path, write_atomically
from cubesim.reporting import arguments, core_info
from cubesim.reporting.arguments import CoresLike, CycleWindow, WindowLike
from cubesim.reporting.event_window import IS_WAIT_OPCODE, IS_WORK_OPCODE, EventWindow, PipeSpans
from cubesim.runtime.result import Result
from cubesim.runtime.text_report import TIME_COVERS
from cubesim.simulator import (
    FLAG_COUNT,
    INSTRUCTIONS,
    MEMORY_NAMES,
    PIPE_NAMES,
    SCALAR,
    Array,
    Program,
    decode_instructions,
    flag_name,
    run_timing,
    skip_instructions,
)

MAX_TRACE_INSTRUCTIONS = 1_000_000
MAX_DISASSEMBLED_INSTRUCTIONS = 50_000  # a larger trace omits operands and source lines

# Perfetto treats pid 0, and a tid equal to a pid, specially. These offsets avoid both.
_FIRST_PID, _TIDS_PER_PID = 1000, 10
_EVENTS_PER_CHUNK = 1 << 14
_NS_PER_US = 1000
_OPCODE_NAMES = np.array([cls.__name__ for cls in INSTRUCTIONS], object)


def write_trace(
    result: Result, path: PathLike, *, cores: CoresLike = None, window_cycles: WindowLike = None
) -> None:
    """Write a trace for ui.perfetto.dev, with pipe tracks, flag arrows and occupancy counters.

    Args:
        result: The return value of `simulate` or `estimate`.
        path: The output JSON file, which is replaced atomically.
        cores: One or more core indices. Defaults to every core that runs an instruction.
        window_cycles: The half-open interval (start, end). Either bound may be None.

    Raises:
        LimitError: The trace would exceed 1,000,000 instructions. Nothing is written.
        CubesimError: An argument is invalid, or `path` cannot be written.
    """
    window = arguments.validate_window(window_cycles, arguments.validate_result(result).cycles)
    used_cores = [core for core, cycles in enumerate(result.core_cycles) if cycles]
    core_count = len(result.core_cycles)
    cores = used_cores if cores is None else arguments.validate_cores(cores, core_count)
    is_whole_run = set(cores) >= set(used_cores) and window == (0, result.cycles)
    if is_whole_run and sum(result.instructions.values()) > MAX_TRACE_INSTRUCTIONS:
        raise _make_limit_error(result)
    event_windows = _collect_events(result, cores, window)
    disassemble = _count_events(event_windows) <= MAX_DISASSEMBLED_INSTRUCTIONS
    metadata = {
        "operator": type(result.problem).__name__,
        "platform": result.platform.label,
        "time": f"simulated: {TIME_COVERS}",
        "l2": result.l2,
        "clock_mhz": result.platform.clock_mhz,
        "cycles": result.cycles,
        "is_extrapolated": result.is_extrapolated,
        "slowest_core_by_type": result.slowest_core_by_type,
        "window_cycles": window,
    }
    program = result.job.get_program()
    formatters = (_CoreFormatter(program, core, event_windows[core], disassemble) for core in cores)
    chunks = (chunk for formatter in formatters for chunk in formatter.format_events())
    write_atomically(to_path(path), _format_document(metadata, chunks))


def _format_document(metadata: Mapping[str, object], chunks: Iterator[str]) -> Iterator[str]:
    yield f'{{"displayTimeUnit":"ns","metadata":{json.dumps(metadata)},"traceEvents":['
    yield next(chunks, "").removeprefix(",")
    yield from chunks
    yield "\n]}\n"


def _collect_events(
    result: Result, cores: list[int], window: CycleWindow
) -> dict[int, EventWindow]:
    """Time `result` again, and return the events of `cores` in `window`."""
    program = result.job.get_program()
    event_windows = {core: EventWindow(program.layout, core, window) for core in cores}

    def add_events(core: int, events: Array) -> None:
        event_windows[core].add_events(events)
        if _count_events(event_windows) > MAX_TRACE_INSTRUCTIONS:
            raise _make_limit_error(result)

    observers = {core: [partial(add_events, core)] for core in cores}
    run = run_timing(program, result.l2, observers=observers, until_cycle=window.end_cycle)
    for event_window in event_windows.values():
        event_window.finalize(run.always_live_bytes)
    return event_windows


def _count_events(event_windows: Mapping[int, EventWindow]) -> int:
    return sum(event_window.event_count for event_window in event_windows.values())


def _make_limit_error(result: Result) -> LimitError:
    """Return an error that suggests a window with about half the allowed instructions."""
    instruction_count = sum(result.instructions.values())
    end_cycle = sum(result.core_cycles) * MAX_TRACE_INSTRUCTIONS // (2 * instruction_count)
    return LimitError(
        f"a trace can have at most {MAX_TRACE_INSTRUCTIONS:,} instructions, and the selection has "
        f"more (the run has {instruction_count:,}); select fewer cores or a shorter window, such "
        f"as core {core_info.find_slowest_core(result)} from cycle 0 to "
        f"{min(end_cycle, result.cycles)}"
    )


class _CoreFormatter:
    """Formats one core as a trace process, with one thread per pipe."""

    def __init__(
        self, program: Program, core: int, event_window: EventWindow, disassemble: bool
    ) -> None:
        self._plan, self._core, self._event_window = program.layout, core, event_window
        self._pid = _FIRST_PID + core
        self._pipes = core_info.list_pipes(self._plan, core)
        self._tids = np.zeros(len(PIPE_NAMES), np.int64)
        self._tids[self._pipes] = self._pid * _TIDS_PER_PID + np.arange(len(self._pipes))
        self._flag_names = _get_flag_names(self._plan.platform)
        events = event_window.events
        self._slice_names = _OPCODE_NAMES[events["opcode"]]
        is_wait = IS_WAIT_OPCODE[events["opcode"]]
        self._slice_names[is_wait] = ("WaitFlag " + self._flag_names)[events["flag"][is_wait]]
        self._extra_args = np.full(len(events), "", object)
        if disassemble:
            self._add_disassembly(program)

    def format_events(self) -> Iterator[str]:
        """Yield chunks of JSON events, with a comma before every event."""
        plan, core, event_window = self._plan, self._core, self._event_window
        yield from self._format_metadata("process", core_info.format_core_name(plan, core), 0, core)
        busy_spans = {pipe: event_window.get_busy_spans(pipe) for pipe in self._pipes}
        for sort_index, (pipe, spans) in enumerate(busy_spans.items()):
            name = translate_part_names(plan.platform, PIPE_NAMES[pipe])
            yield from self._format_metadata("thread", name, int(self._tids[pipe]), sort_index)
            yield from self._format_slices(pipe, spans, "issue" if pipe == SCALAR else "work")
            yield from self._format_slices(pipe, event_window.get_stall_spans(pipe), "stall")
        yield from self._format_flows([busy_spans[pipe] for pipe in self._pipes if pipe != SCALAR])
        for memory in core_info.list_used_memories(plan, core):
            name = translate_part_names(plan.platform, MEMORY_NAMES[memory])
            cycles, live_bytes = event_window.get_occupancy(memory)
            yield from _format_rows(
                f'"ph":"C","name":"{name}","pid":{self._pid},"ts":%d.%03d,'
                '"args":{"live_bytes":%d}',
                *np.divmod(self._convert_to_ns(cycles), _NS_PER_US),
                live_bytes,
            )

    def _format_metadata(self, scope: str, name: str, tid: int, sort_index: int) -> Iterator[str]:
        for key, value in (("name", name), ("sort_index", sort_index)):
            event = {"ph": "M", "name": f"{scope}_{key}", "pid": self._pid, "args": {key: value}}
            yield ",\n" + json.dumps(event | ({"tid": tid} if tid else {}))

    def _format_slices(self, pipe: int, spans: PipeSpans, category: str) -> Iterator[str]:
        if category != "work":  # a zero-length slice would capture the next slice's flow events
            start_ns, end_ns = map(self._convert_to_ns, (spans.start_cycles, spans.end_cycles))
            spans = PipeSpans(*(column[end_ns > start_ns] for column in spans))
        indices, starts, ends = spans
        names, extra_args = self._slice_names[indices], self._extra_args[indices]
        if category == "issue":
            names[:], extra_args[:] = "Issue", ""
        start_ns = self._convert_to_ns(starts)
        return _format_rows(
            f'"ph":"X","cat":"{category}","name":"%s","pid":{self._pid},"tid":{self._tids[pipe]},'
            '"ts":%d.%03d,"dur":%d.%03d,"args":{"instruction":%d,"cycle":%d,"cycles":%d%s}',
            names,
            *np.divmod(start_ns, _NS_PER_US),
            *np.divmod(self._convert_to_ns(ends) - start_ns, _NS_PER_US),
            self._event_window.instruction_numbers[indices],
            starts,
            ends - starts,
            extra_args,
        )

    def _format_flows(self, work_spans: list[PipeSpans]) -> Iterator[str]:
        """Format flags as flow events, which Perfetto binds to the slice at their timestamp."""
        events = self._event_window.events
        start_ns, end_ns = np.full((2, len(events)), -1)
        for indices, starts, ends in work_spans:
            start_ns[indices], end_ns[indices] = map(self._convert_to_ns, (starts, ends))
        producers, _, consumers = dependencies = self._event_window.get_flag_dependencies()
        is_visible = (start_ns[producers] >= 0) & (start_ns[consumers] >= 0)
        producers, sets, consumers = (column[is_visible] for column in dependencies)
        set_ns = np.minimum(self._convert_to_ns(events["end_cycle"][sets]), end_ns[producers] - 1)
        flow_ids = self._core * MAX_TRACE_INSTRUCTIONS + 1 + np.arange(len(sets))
        for phase, indices, times_ns in (
            ('"s"', producers, np.maximum(set_ns, start_ns[producers])),
            ('"f","bp":"e"', consumers, start_ns[consumers]),
        ):
            yield from _format_rows(
                f'"ph":{phase},"cat":"flag","name":"%s","id":%d,"pid":{self._pid},"tid":%d,'
                '"ts":%d.%03d',
                self._flag_names[events["flag"][sets]],
                flow_ids,
                self._tids[events["pipe"][indices]],
                *np.divmod(times_ns, _NS_PER_US),
            )

    def _add_disassembly(self, program: Program) -> None:
        """Add each work instruction's operands and, if the program has them, its source line."""
        indices = np.flatnonzero(IS_WORK_OPCODE[self._event_window.events["opcode"]])
        numbers = self._event_window.instruction_numbers[indices].tolist()
        index_by_number = dict(zip(numbers, indices.tolist(), strict=True))
        first_number, last_number, number = min(numbers, default=1), max(numbers, default=0), 0
        for batch in program.iter_batches(self._core):
            offset, skipped_count = skip_instructions(batch.words, first_number - 1 - number)
            number += skipped_count
            word_count, _ = skip_instructions(batch.words[offset:], last_number - number)
            for instruction in decode_instructions(batch.words[offset : offset + word_count]):
                number += 1
                if (index := index_by_number.get(number)) is not None:
                    name, _, operands = program.describe(instruction).partition("(")
                    args = {"operands": operands.removesuffix(")")}
                    if program.has_source_lines:
                        args["source"] = program.get_source_line(self._core, number) or ""
                    self._slice_names[index] = name
                    self._extra_args[index] = "," + json.dumps(args)[1:-1]
            if number >= last_number:
                break

    def _convert_to_ns(self, cycles: Array) -> Array:
        """Round to Perfetto's resolution before subtracting, so adjacent slices never overlap."""
        return np.rint(cycles * (_NS_PER_US / self._plan.platform.clock_mhz)).astype(np.int64)


@lru_cache(maxsize=1)
def _get_flag_names(platform: Platform) -> Array:
    return np.array(
        [translate_part_names(platform, flag_name(flag)) for flag in range(FLAG_COUNT)], object
    )


def _format_rows(template: str, *columns: Array) -> Iterator[str]:
    """Format one JSON object per row of `columns`, with one % operation per chunk for speed."""
    for start in range(0, len(columns[0]), _EVENTS_PER_CHUNK):
        chunk = [column[start : start + _EVENTS_PER_CHUNK] for column in columns]
        rows = np.stack(chunk, axis=1, dtype=object)
        yield f",\n{{{template}}}" * len(rows) % tuple(rows.ravel().tolist())
