"""Long runs: when to sample one, and the notice before an exact one."""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cubesim.platforms.support.errors import ProblemError
from cubesim.platforms.support.validators import convert_integral_float, validate_integer
from cubesim.simulator import Program
lazy from cubesim.simulator import predict_length

DEFAULT_MAX_INSTRUCTIONS = 2_000_000
LONG_RUN_INSTRUCTIONS = 20_000_000
LONG_RUN_SECONDS = 10.0
_MAX_LIMIT = 10**15
_MIN_LONG_RUN_UNITS = 1000  # a program with fewer is not examined, which keeps short runs fast
_POLL_SECONDS, _POLL_COUNT = 0.25, 4
_TIME_UNITS = (("hours", 3600), ("minutes", 60), ("seconds", 1))


def parse_max_instructions(value: object, name: str = "max_instructions") -> int | None:
    """Validate the `max_instructions` argument, which may be an integral float such as 2e6."""
    if value is None:
        return None
    return validate_integer(convert_integral_float(value), name, 1, ProblemError, _MAX_LIMIT)


def is_long_run(program: Program) -> bool:
    """Return whether `program` can be sampled, and has over about LONG_RUN_INSTRUCTIONS."""
    if program.unit_count < _MIN_LONG_RUN_UNITS:
        return False
    return (predict_length(program) or 0) > LONG_RUN_INSTRUCTIONS


@contextmanager
def announce_long_run(program: Program, get_fraction_done: Callable[[], float]) -> Iterator[None]:
    """Print the expected host time of the block once, if its progress shows that it is long."""
    is_main_thread = threading.current_thread() == threading.main_thread()
    if program.unit_count < _MIN_LONG_RUN_UNITS or not is_main_thread or not sys.stderr:
        yield
        return
    finished = threading.Event()

    def print_notice() -> None:
        if seconds := _wait_for_prediction(get_fraction_done, finished):
            print(_format_notice(seconds, program), file=sys.stderr, flush=True)

    poller = threading.Thread(target=print_notice, daemon=True)
    poller.start()
    try:
        yield
    finally:
        finished.set()
        poller.join()


def _wait_for_prediction(
    get_fraction_done: Callable[[], float], finished: threading.Event
) -> float | None:
    """Return the remaining seconds once they exceed LONG_RUN_SECONDS, or None at the end."""
    rates = deque[float](maxlen=_POLL_COUNT)
    previous_fraction, previous_time = get_fraction_done(), time.perf_counter()
    while not finished.wait(_POLL_SECONDS):
        fraction, now = get_fraction_done(), time.perf_counter()
        rates.append((fraction - previous_fraction) / (now - previous_time))
        previous_fraction, previous_time = fraction, now
        # Numba's compilation stops the progress, so use only polls that all saw some.
        if len(rates) == _POLL_COUNT and min(rates) > 0:
            seconds = (1 - fraction) / max(rates)
            if seconds > LONG_RUN_SECONDS:
                return seconds
    return None


def _format_notice(seconds: float, program: Program) -> str:
    unit, unit_seconds = next(
        (entry for entry in _TIME_UNITS if seconds >= 2 * entry[1]), _TIME_UNITS[-1]
    )
    remedy = (
        f"To extrapolate from a sample instead, pass max_instructions={DEFAULT_MAX_INSTRUCTIONS:_} "
        f"(on the command line, --max-instructions {DEFAULT_MAX_INSTRUCTIONS})."
        if program.sampling_rules
        else "max_instructions cannot sample a user-defined kernel."
    )
    return f"cubesim: this exact run will take about {seconds / unit_seconds:,.0f} {unit}. {remedy}"
