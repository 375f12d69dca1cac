"""Timing on a noisy machine, and Markdown output for the docs."""

import math
import os
import subprocess
import sys
import time
from functools import partial

from tabulate import tabulate

_MAX_ROUNDS = 30


def measure_min_seconds(calls, seconds, clock=time.perf_counter):
    """Return the minimum time of each call, over interleaved rounds that last about `seconds`.

    With `seconds` above 0 there are at least two rounds, because the first may compile.
    """
    min_seconds, deadline = [math.inf] * len(calls), time.perf_counter() + seconds
    for round_index in range(_MAX_ROUNDS):
        for index, call in enumerate(calls):
            start = clock()
            call()
            min_seconds[index] = min(min_seconds[index], clock() - start)
        if not seconds or (round_index and time.perf_counter() > deadline):
            break
    return min_seconds


def make_python_call(*arguments, python=sys.executable, **variables):
    """Return a call that runs an interpreter to its exit, with extra environment variables."""
    command, environment = [python, *arguments], os.environ | variables
    return partial(subprocess.run, command, env=environment, check=True, capture_output=True)


def format_number(number):
    """Format a positive number with at least two significant digits and no exponent."""
    return f"{number:,.{max(1 - math.floor(math.log10(number)), 0)}f}"


def print_table(rows):
    """Print dicts with equal keys as a Markdown table whose first column is a label."""
    alignments = ["left", *["right"] * (len(rows[0]) - 1)]
    print(tabulate(rows, "keys", "pipe", colalign=alignments, disable_numparse=True), end="\n\n")
