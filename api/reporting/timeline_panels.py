"""Collect the data of the timeline and occupancy plots.

Simulation is deterministic, so a result stores no timeline: its program is simply timed again.
"""

from collections.abc import Sequence

from cubesim.reporting.arguments import CycleWindow
from cubesim.reporting.binned_usage import BinnedUsage
from cubesim.reporting.core_info import format_core_name, list_pipes
from cubesim.reporting.event_window import EventWindow
from cubesim.runtime.result import Result
from cubesim.simulator import CUBE_CORE, MTE3, Array, run_timing

MAX_DRAWN_INSTRUCTIONS = 2000  # per panel


class TimelinePanel:
    """The data of one subplot: one core of one result, in one window.

    `event_window` becomes None above MAX_DRAWN_INSTRUCTIONS, and `binned_usage` is drawn instead.
    """

    def __init__(self, name: str, result: Result, core: int, window: CycleWindow) -> None:
        plan = result.job.get_program().layout
        self.name, self.result, self.window = name, result, window
        self.core_cycles = result.core_cycles[core]
        self.subtitle = f"{format_core_name(plan, core)}, {self.core_cycles:,} cycles"
        self.binned_usage = BinnedUsage(plan, core, window)
        self.event_window: EventWindow | None = EventWindow(plan, core, window)
        self.pipes = list_pipes(plan, core)
        if plan.cores[core] == CUBE_CORE and not result.traffic_bytes["L1->GM"]:
            self.pipes.remove(MTE3)  # few cube kernels use it

    def add_events(self, events: Array) -> None:
        if events["fetch_cycle"][0] > self.window.end_cycle:
            return
        self.binned_usage.add_events(events)
        if self.event_window:
            self.event_window.add_events(events)
            if self.event_window.event_count > MAX_DRAWN_INSTRUCTIONS:
                self.event_window = None

    def finalize(self, always_live_bytes: Array) -> None:
        self.binned_usage.finalize(always_live_bytes)
        if self.event_window:
            self.event_window.finalize(always_live_bytes)


def collect_panels(
    name: str, result: Result, cores: list[int] | None, windows: Sequence[CycleWindow]
) -> list[list[TimelinePanel]]:
    """Time `result` once, and return its panels indexed by window and then by core."""
    panels = {
        core: [TimelinePanel(name, result, core, window) for window in windows]
        for core in cores or _find_slowest_core_per_type(result)
    }
    run = run_timing(
        result.job.get_program(),
        result.l2,
        observers={core: [panel.add_events for panel in panels[core]] for core in panels},
        until_cycle=max(window.end_cycle for window in windows),
    )
    for core_panels in panels.values():
        for panel in core_panels:
            panel.finalize(run.always_live_bytes)
    return [list(window_panels) for window_panels in zip(*panels.values(), strict=True)]


def _find_slowest_core_per_type(result: Result) -> list[int]:
    core_types, cycles = result.job.get_program().layout.cores, result.core_cycles
    fastest_first = sorted(range(len(core_types)), key=lambda core: (cycles[core], -core))
    return sorted({core_types[core]: core for core in fastest_first}.values())
