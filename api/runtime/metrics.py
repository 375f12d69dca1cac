"""The measured and derived quantities of a run, independent of their presentation."""

from typing import Any

import attrs

from cubesim.platforms.expected_errors import ExpectedError, find_expected_error
from cubesim.platforms.platform import Platform
from cubesim.runtime.job import Job
from cubesim.simulator import L2State, Measurements, Sample, compute_launch_us
from cubesim.tiling.base import Problem, TilingOrigin


@attrs.frozen(kw_only=True)
class Roofline:
    """Lower bounds on the cycles of any tiling on the job's cores.

    Attributes:
        compute_cycles: The bound from the cores' peak arithmetic rate.
        bandwidth_cycles: The bound from GM and L2 bandwidth.
    """

    compute_cycles: int
    bandwidth_cycles: int

    @property
    def cycles(self) -> int:
        """The larger of the two bounds."""
        return max(self.compute_cycles, self.bandwidth_cycles)


@attrs.frozen(kw_only=True, repr=False)
class RunMetrics[T = Any](Measurements):
    """The measurements of a run, with its job and the quantities derived from both.

    Attributes:
        job: The validated arguments of the run.
        useful_macs: The multiply-accumulates that the problem's definition requires.
        roofline: Lower bounds on `cycles`.
        sample: The part of the run that was simulated and checked; None if that is all of it.
    """

    job: Job[T]
    useful_macs: int
    roofline: Roofline
    sample: Sample | None = None

    @property
    def is_extrapolated(self) -> bool:
        """Whether the time and the counters are extrapolated from `sample`."""
        return self.sample is not None

    @property
    def problem(self) -> Problem[T]:
        """The simulated problem or kernel."""
        return self.job.problem

    @property
    def tiling(self) -> T:
        """The tiling used; None for a kernel."""
        return self.job.tiling

    @property
    def tiling_origin(self) -> TilingOrigin:
        """The source of the tiling: "vendor", "cubesim" or "user"."""
        return self.job.tiling_origin

    @property
    def platform(self) -> Platform:
        """The simulated chip."""
        return self.job.platform

    @property
    def l2(self) -> L2State:
        """The initial state of the L2 cache."""
        return self.job.l2

    @property
    def cores_used(self) -> int:
        """The number of cores that executed at least one cycle."""
        return sum(cycles > 0 for cycles in self.core_cycles)

    @property
    def launch_us(self) -> float:
        """The simulated launch overhead, in microseconds."""
        cube_core_count = self.cube_core_count if self.cube_macs else 0
        return compute_launch_us(self.platform, len(self.core_cycles), cube_core_count)

    @property
    def time_us(self) -> float:
        """The simulated time of the slowest core plus the launch overhead, in microseconds."""
        return self.cycles / self.platform.clock_mhz + self.launch_us

    @property
    def imbalance(self) -> float:
        """The slowest core's cycles divided by the mean over the cores used; 1 is balanced."""
        return self.cycles * self.cores_used / sum(self.core_cycles) if self.cycles else 1.0

    @property
    def wasted_macs(self) -> int:
        """Multiply-accumulates on padding, inserted zeros or the unused part of a fractal."""
        return self.cube_macs - self.useful_macs

    @property
    def expected_error(self) -> ExpectedError | None:
        """The error of `time_us` on published timings of this operator, or None without any."""
        if self.tiling is None:  # a user's kernel
            return None
        return find_expected_error(self.platform, type(self.problem).__name__)

    @property
    def notes(self) -> tuple[str, ...]:
        """Caveats about the tiling, such as a known defect of the vendor's kernel."""
        return self.job.operator.get_notes(self.problem, self.tiling, self.platform)
