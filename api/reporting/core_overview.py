"""The activity of all cores over time, and the phases that SyncAll divides a run into."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from cubesim.platforms.part_names import translate_part_names
from cubesim.reporting import plot_style
from cubesim.reporting.arguments import CycleWindow
from cubesim.reporting.binned_usage import BIN_COUNT, BinnedUsage
from cubesim.reporting.plot_style import BARRIER_COLOR, FONT_POINTS, PIPE_COLORS
from cubesim.runtime.result import Result
from cubesim.simulator import (
    INSTRUCTIONS,
    PIPE_NAMES,
    VECTOR_CORE,
    Array,
    SyncAll,
    run_timing,
)

_SYNC_ALL_OPCODE = INSTRUCTIONS.index(SyncAll)
_MAX_PHASE_COUNT = 16  # the last phase covers any further SyncAlls
_PIPE_RGB = np.array([to_rgb(PIPE_COLORS[name]) for name in PIPE_NAMES])
_MAX_LANE_COUNT, _MIN_LANE_COUNT, _LANE_INCHES, _LEGEND_INCHES = 48, 8, 0.06, 0.6
_MIN_LABELED_WIDTH = 0.06  # fraction of the x axis


class Phase(NamedTuple):
    """A named interval of a run."""

    name: str
    start_cycle: int
    end_cycle: int


class CoreOverview(NamedTuple):
    """One result's utilization, indexed by core, pipe and time bin, and its phases if several."""

    name: str
    result: Result
    utilization: Array
    phases: list[Phase]


def collect_overview(name: str, result: Result, end_cycle: int) -> CoreOverview:
    """Time `result` again, and bin the cycles from 0 to `end_cycle`."""
    program, sync_cycles = result.job.get_program(), list[int]()
    cores = range(len(result.core_cycles))
    usages = [BinnedUsage(program.layout, core, CycleWindow(0, end_cycle)) for core in cores]
    observers = {core: [usages[core].add_pipe_events] for core in cores}
    observers[0].append(partial(_add_sync_cycles, sync_cycles))
    run_timing(program, result.l2, observers=observers)
    utilization = np.zeros((len(cores), len(PIPE_NAMES), BIN_COUNT))
    for core, usage in enumerate(usages):
        for pipe, function in usage.utilization.items():
            utilization[core, pipe] = function.means
    return CoreOverview(name, result, utilization, _name_phases(result, sync_cycles))


def _add_sync_cycles(sync_cycles: list[int], events: Array) -> None:
    sync_cycles += events["end_cycle"][events["opcode"] == _SYNC_ALL_OPCODE].tolist()
    del sync_cycles[_MAX_PHASE_COUNT - 1 :]


def _name_phases(result: Result, sync_cycles: list[int]) -> list[Phase]:
    """Name the intervals between SyncAlls. Each built-in kernel has one use for the first."""
    if not sync_cycles:
        return []
    names = [f"phase {number + 1}" for number in range(len(sync_cycles) + 1)]
    if result.tiling and len(sync_cycles) == 1:
        is_cube_kernel = "cube" in result.pipes_by_core_type
        names = ["zeroing", "main loop"] if is_cube_kernel else ["main loop", "final reduction"]
    intervals = pairwise([0, *sync_cycles, result.cycles])
    return [Phase(name, *interval) for name, interval in zip(names, intervals, strict=True)]


def draw_overview(overviews: list[CoreOverview], end_cycle: int) -> Figure:
    """Draw one subplot per result and core type, in which each row is a core."""
    panels = [
        (overview, core_type, cores)
        for overview in overviews
        for core_type, cores in _group_cores(overview.result).items()
    ]
    lane_counts = [min(max(len(cores), _MIN_LANE_COUNT), _MAX_LANE_COUNT) for *_, cores in panels]
    figure, subplots = plot_style.create_stacked_axes(
        lane_counts, _LANE_INCHES * sum(lane_counts) + _LEGEND_INCHES
    )
    drawn_pipes = set[int]()
    for axes, (overview, core_type, cores) in zip(subplots, panels, strict=True):
        drawn_pipes |= _draw_cores(axes, overview.utilization, cores, end_cycle)
        _draw_phases(axes, overview.phases, end_cycle)
        plot_style.set_titles(axes, overview.name, f"{core_type} cores: {len(cores)}")
    caption = "color: the busiest pipe, paler if it is partly idle"
    plot_style.set_labels(subplots[-1], f"simulated cycles ({caption})")
    platform = overviews[0].result.platform
    handles = [
        Patch(color=color, label=translate_part_names(platform, name))
        for name, color in PIPE_COLORS.items()
        if PIPE_NAMES.index(name) in drawn_pipes
    ]
    if handles:
        plot_style.add_legend(figure, handles, loc="outside lower center", ncols=len(handles))
    return figure


def _group_cores(result: Result) -> dict[str, range]:
    core_types = result.job.get_program().layout.cores
    cube_count = len(core_types) - core_types.count(VECTOR_CORE)
    groups = {"cube": range(cube_count), "vector": range(cube_count, len(core_types))}
    return {name: cores for name, cores in groups.items() if cores}


def _draw_cores(axes: Axes, utilization: Array, cores: range, end_cycle: int) -> set[int]:
    """Draw the rows of `cores`, and return the pipes that appear."""
    utilization = utilization[cores.start : cores.stop].round(3)
    pipes, opacity = utilization.argmax(axis=1), utilization.max(axis=1).clip(0, 1)
    extent = (0, end_cycle, cores.stop - 0.5, cores.start - 0.5)
    plot_style.style_lane_axes(axes, [], 0, end_cycle)
    image = np.dstack([_PIPE_RGB[pipes], opacity])
    axes.imshow(image, extent=extent, aspect="auto", interpolation="none")
    axes.set_ylim(*extent[2:])
    axes.set_yticks(
        sorted({cores[0], cores[-1]}), [f"core {core}" for core in sorted({cores[0], cores[-1]})]
    )
    return set(pipes[opacity > 0].tolist())


def _draw_phases(axes: Axes, phases: list[Phase], end_cycle: int) -> None:
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 1.5}
    for phase in phases:
        if phase.start_cycle:
            axes.axvline(phase.start_cycle, color=BARRIER_COLOR, linewidth=1.5)
        if phase.end_cycle - phase.start_cycle > _MIN_LABELED_WIDTH * end_cycle:
            center, transform = (
                (phase.start_cycle + phase.end_cycle) / 2,
                axes.get_xaxis_transform(),
            )
            label = axes.text(center, 0.95, phase.name, ha="center", va="top", transform=transform)
            label.set(fontsize=FONT_POINTS, bbox=box)
