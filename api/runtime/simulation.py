"""The public entry points that run a problem: `simulate`, `estimate` and `launch`."""

from collections.abc import Mapping
from contextlib import closing
from typing import cast

import simpy

from cubesim.kernels.formats.host_threads import MAX_THREAD_COUNT
from cubesim.platforms.loader import DEFAULT_PLATFORM, PlatformLike
from cubesim.platforms.support.errors import ProblemError
from cubesim.platforms.support.validators import validate_integer
from cubesim.runtime.input_arrays import HostTensors, pack_gm_tensors, pack_inputs
from cubesim.runtime.job import Job, make_job
from cubesim.runtime.long_runs import (
    DEFAULT_MAX_INSTRUCTIONS,
    announce_long_run,
    is_long_run,
    parse_max_instructions,
)
from cubesim.runtime.progress import show_progress
from cubesim.runtime.result import Result, make_result
from cubesim.simulator import (
    Chip,
    FunctionalRun,
    L2State,
    ProcessGenerator,
    Program,
    TimingRun,
    get_default_thread_count,
    run_to_completion,
)
from cubesim.tiling.base import Problem
lazy from cubesim.simulator import run_sample


def default_tiling[T](
    problem: Problem[T], platform: PlatformLike = DEFAULT_PLATFORM, cores: int | None = None
) -> T:
    """Return the tiling that a run uses when it is given none.

    This is the vendor's tiling, or cubesim's if the vendor has none or it does not fit.

    Args:
        problem: An operator problem, such as `Matmul`, or a `kernel.Kernel`.
        platform: A chip name, the path of a platform file, or a `Platform`.
        cores: The number of cores to use. None selects all that can run the problem.

    Returns:
        A tiling of the problem's tiling type; None for a `kernel.Kernel`.

    Raises:
        ProblemError: An argument is invalid, or the chip cannot run the problem.
        PlatformError: `platform` cannot be loaded.
    """
    return make_job(problem, None, platform, cores).tiling


def program[T](
    problem: Problem[T],
    tiling: T | None = None,
    *,
    platform: PlatformLike = DEFAULT_PLATFORM,
    cores: int | None = None,
) -> Program:
    """Build the instruction streams of a problem, without running or checking them.

    Args:
        problem: An operator problem, such as `Matmul`, or a `kernel.Kernel`.
        tiling: A tiling of the problem's tiling type. None selects `default_tiling`.
        platform: A chip name, the path of a platform file, or a `Platform`.
        cores: The number of cores to use. None selects all that can run the problem.

    Returns:
        The program; see `Program.listing` and `Program.instructions`.

    Raises:
        ProblemError: An argument is invalid, or the chip cannot run the problem.
        TilingError: `tiling` is illegal for this problem and chip.
        PlatformError: `platform` cannot be loaded.
    """
    return make_job(problem, tiling, platform, cores).get_program()


def estimate[T](
    problem: Problem[T],
    tiling: T | None = None,
    *,
    platform: PlatformLike = DEFAULT_PLATFORM,
    cores: int | None = None,
    inputs: Mapping[str, object] | None = None,
    l2: L2State = "cold",
    timeline: bool = False,
    max_instructions: float | None = None,
) -> Result[T]:
    """Check and time a problem with the compiled driver, which is faster than the SimPy model.

    If the run will take over about ten seconds, a line on stderr gives the expected time.

    Args:
        problem: An operator problem, such as `Matmul`, or a `kernel.Kernel`.
        tiling: A tiling of the problem's tiling type. None selects `default_tiling`.
        platform: A chip name, the path of a platform file, or a `Platform`.
        cores: The number of cores to use. None selects all that can run the problem.
        inputs: The arrays that an Ascend C kernel reads as scalars. Other problems ignore them.
        l2: The initial state of the L2 cache: "cold" or "warm".
        timeline: Retain the timestamps of every instruction, and the occupancy curves.
        max_instructions: If the run is longer, simulate a sample of this many instructions and
            extrapolate. 2,000,000 suits most runs. None simulates every instruction.

    Returns:
        The same result as `simulate` without `inputs`, unless it `is_extrapolated`.

    Raises:
        ProblemError: An argument is invalid, the run exceeds a limit (`LimitError`), or a
            user-defined kernel is longer than `max_instructions`.
        TilingError: `tiling` is illegal for this problem and chip.
        PlatformError: `platform` cannot be loaded.
        HazardError: The program has an invalid operand, a race or a use of undefined data.
        DeadlockError: The program waits for a flag or barrier that never completes.
    """
    job = make_job(problem, tiling, platform, cores, l2).bind_inputs(inputs, is_partial=True)
    return estimate_job(job, timeline, parse_max_instructions(max_instructions))


def estimate_job[T](
    job: Job[T], timeline: bool = False, max_instructions: int | None = None
) -> Result[T]:
    """Run `estimate` on validated arguments."""
    job_program = job.get_program()
    if max_instructions and (sampled := run_sample(job_program, job.l2, max_instructions)):
        if timeline:
            raise ProblemError(
                f"timeline=True needs every instruction, and this run has more than "
                f"max_instructions={max_instructions:,}; omit one of the two"
            )
        return make_result(job, sampled.timing_run, sample=sampled.sample)
    timing_run = TimingRun(job_program, job.l2, timeline)
    with (
        announce_long_run(job_program, lambda: timing_run.fraction_done),
        show_progress(lambda: timing_run.fraction_done),
    ):
        run_to_completion(timing_run)
    return make_result(job, timing_run)


def estimate_with_sampling[T](job: Job[T], max_instructions: int | None = None) -> Result[T]:
    """Run `estimate`. Without `max_instructions`, sample the run only if it is long."""
    if max_instructions is None and is_long_run(job.get_program()):
        max_instructions = DEFAULT_MAX_INSTRUCTIONS
    return estimate_job(job, max_instructions=max_instructions)


def simulate[T](
    problem: Problem[T],
    tiling: T | None = None,
    *,
    platform: PlatformLike = DEFAULT_PLATFORM,
    cores: int | None = None,
    inputs: Mapping[str, object] | None = None,
    l2: L2State = "cold",
    timeline: bool = False,
    threads: int | None = None,
) -> Result[T]:
    """Check and time a problem on the SimPy model and, given `inputs`, compute its outputs.

    Args:
        problem: An operator problem, such as `Matmul`, or a `kernel.Kernel`.
        tiling: A tiling of the problem's tiling type. None selects `default_tiling`.
        platform: A chip name, the path of a platform file, or a `Platform`.
        cores: The number of cores to use. None selects all that can run the problem.
        inputs: NumPy arrays or PyTorch tensors by input name; None simulates timing only. They
            are never modified. An elementwise operator does not copy a contiguous input of its
            dtype, so modifying that array later changes `Result.packed_inputs` and the reference
            values of `compare_values`; pass a copy in that case.
        l2: The initial state of the L2 cache: "cold" or "warm".
        timeline: Retain the timestamps of every instruction, and the occupancy curves.
        threads: The number of host threads that compute the outputs, which are bit-identical for
            any value. None selects NUMBA_NUM_THREADS, by default the number of CPUs.

    Returns:
        The simulated time, the resource usage and any outputs.

    Raises:
        ProblemError: An argument is invalid, or the run exceeds a limit (`LimitError`).
        TilingError: `tiling` is illegal for this problem and chip.
        PlatformError: `platform` cannot be loaded.
        HazardError: The program has an invalid operand, a race or a use of undefined data.
        DeadlockError: The program waits for a flag or barrier that never completes.
    """
    env = simpy.Environment()
    job = make_job(problem, tiling, platform, cores, l2)
    # Closing the generator stops the pipes and threads if Ctrl-C arrives in SimPy's event loop.
    with closing(_prepare_launch(env, job, inputs, timeline, threads)) as generator:
        process = env.process(generator)
        try:
            env.run(until=process)
        except BaseException as error:
            raise error from None  # SimPy chains each failure to a copy of itself
    env.run()  # drains the last event, which would keep the outputs alive
    return cast(Result[T], process.value)


def launch[T](
    env: simpy.Environment,
    problem: Problem[T],
    tiling: T | None = None,
    *,
    platform: PlatformLike = DEFAULT_PLATFORM,
    cores: int | None = None,
    inputs: Mapping[str, object] | None = None,
    l2: L2State = "cold",
    timeline: bool = False,
    threads: int | None = None,
) -> simpy.Process:
    """Start `simulate` as a process in the caller's SimPy environment.

    Concurrent launches are independent: each has a separate chip, so they do not contend for
    cores, L2 or GM. Guard them with a `simpy.Resource` to model a shared device.

    `interrupt()` on the process stops its pipes and host threads, and the process then fails with
    `simpy.Interrupt`. It fails with `HazardError`, `DeadlockError` or `LimitError` where
    `simulate` would raise them during the run.

    Args:
        env: The environment. Its time unit is the cycle.
        problem: An operator problem, such as `Matmul`, or a `kernel.Kernel`.
        tiling: A tiling of the problem's tiling type. None selects `default_tiling`.
        platform: A chip name, the path of a platform file, or a `Platform`.
        cores: The number of cores to use. None selects all that can run the problem.
        inputs: Input arrays by name, as for `simulate`.
        l2: The initial state of the L2 cache: "cold" or "warm".
        timeline: Retain the timestamps of every instruction, and the occupancy curves.
        threads: The number of host threads that compute the outputs, as for `simulate`.

    Returns:
        A process whose value is the `Result`, and whose duration is `result.cycles`.

    Raises:
        ProblemError: An argument is invalid, or the chip cannot run the problem.
        TilingError: `tiling` is illegal for this problem and chip.
        PlatformError: `platform` cannot be loaded.
    """
    job = make_job(problem, tiling, platform, cores, l2)
    return env.process(_prepare_launch(env, job, inputs, timeline, threads))


def resolve_thread_count(threads: int | None) -> int:
    """Validate the `threads` argument and apply its default."""
    threads = get_default_thread_count() if threads is None else threads
    return validate_integer(threads, "threads", 1, ProblemError)


def _prepare_launch[T](
    env: simpy.Environment,
    job: Job[T],
    inputs: Mapping[str, object] | None,
    timeline: bool,
    threads: int | None,
) -> ProcessGenerator[Result[T]]:
    """Validate and pack the inputs immediately, and return the launch's unstarted generator."""
    thread_count = resolve_thread_count(threads)
    job = job.bind_inputs(inputs, is_partial=False)
    job_program, tensors = job.get_program(), None
    if inputs is not None:
        operands = job.get_gm_operands(job.operator.get_inputs(job.problem))
        with MAX_THREAD_COUNT.set(thread_count):
            tensors = pack_gm_tensors(
                job_program.layout, lambda: job.packed_inputs or pack_inputs(inputs, operands)
            )
    return _run_launch(env, job, TimingRun(job_program, job.l2, timeline), tensors, thread_count)


def _run_launch[T](
    env: simpy.Environment,
    job: Job[T],
    timing_run: TimingRun,
    tensors: HostTensors | None,
    thread_count: int,
) -> ProcessGenerator[Result[T]]:
    """Run the SimPy model, while host threads compute the outputs if there are `tensors`."""
    functional_run = (
        FunctionalRun(timing_run.program, tensors.gm, thread_count) if tensors else None
    )
    try:
        with show_progress(
            lambda: min(timing_run.fraction_done, (functional_run or timing_run).fraction_done)
        ):
            yield from Chip(env, timing_run).run()
            if functional_run:
                functional_run.wait()
    finally:
        if functional_run:
            functional_run.cancel()
    with MAX_THREAD_COUNT.set(thread_count):
        return make_result(job, timing_run, tensors)
