"""The quality of default tilings, and the gain, convergence and host time of `cs.tune`.

    python benchmarks/tuning.py DATA/vendor --update docs/guide/tuning.md
    python benchmarks/tuning.py DATA/vendor --parts defaults --seed 7 --convolutions FILE.jsonl
    python benchmarks/tuning.py DATA/vendor --parts peer --peer "ENV/bin/python run_zigzag.py W2"

The peer's command maps the GEMM of PEER_LAYER, and prints a line of JSON with "wall_s" and "cpu_s".
"""

import argparse
import contextlib
import io
import itertools
import json
import math
import re
import shlex
import subprocess
import time
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

import cubesim as cs
from common.measurement import measure_min_seconds, print_table
from common.tuning_problems import CONVOLUTION_TYPES, draw_problems
from common.vendor_layers import GRADIENT_TYPES, parse_problem_row, read_network_layers
from cubesim.kernels.registry import get_operator
from cubesim.tiling.cann.exportable import find_export_errors

BUDGET_MULTIPLIER = 20
CONVERGENCE_RATIO = 1.02
REPORTED_DEFAULT_RATIO = 1.3  # a problem whose default is this much slower is printed
PEER_LAYER = cs.Conv3dBackpropInput(
    input_shape=(1, 128, 8, 28, 28), weight_shape=(128, 128, 3, 3, 3), padding=1
)
PEER_GEMM = cs.Matmul(m=6272, n=128, k=3456)
SMALL_CORES = 3
SMALL_PROBLEMS = {
    "dgrad 1x1": cs.Conv3dBackpropInput(input_shape=(2, 32, 4, 10), weight_shape=(32, 32, 1, 1)),
    "dgrad 3x3, stride 2": cs.Conv3dBackpropInput(
        input_shape=(2, 16, 7, 9), weight_shape=(16, 16, 3, 3), stride=2, padding=1
    ),
    "wgrad 1x1": cs.Conv3dBackpropFilter(input_shape=(4, 16, 3, 10), weight_shape=(32, 16, 1, 1)),
    "wgrad 2x2": cs.Conv3dBackpropFilter(input_shape=(2, 16, 4, 10), weight_shape=(16, 16, 2, 2)),
}


class TuningCase(NamedTuple):
    layer: str
    gradient: str
    problem: object
    extended: bool

    def tune(self, **options):
        return cs.tune(self.problem, extended=self.extended, progress=False, **options)

    @property
    def is_strided_dgrad(self):
        return self.gradient == "dgrad" and max(self.problem.stride[-2:]) > 1


class TuningOutcome(NamedTuple):
    case: TuningCase
    tuning: cs.Tuning
    wall_seconds: float
    cpu_seconds: float

    @property
    def origin(self):
        return self.tuning.default.result.tiling_origin

    @property
    def roofline_ratio(self):
        return self.tuning.best.cycles / self.tuning.best.result.roofline.cycles


def read_tuning_cases(directory):
    return [
        TuningCase(layer, gradient, problem, extended)
        for gradient, problem_type in GRADIENT_TYPES.items()
        for layer, problem in read_network_layers(directory, problem_type).items()
        for extended in (False, True)
    ]


def time_tuning(case):
    wall, cpu = time.perf_counter(), time.process_time()
    return TuningOutcome(case, case.tune(), time.perf_counter() - wall, time.process_time() - cpu)


def format_layer_row(restricted, extended):
    default = restricted.tuning.default
    return {
        "Layer": f"{restricted.case.layer} {restricted.case.gradient}",
        "Default": restricted.origin,
        "Simulated us": f"{default.time_us:,.2f}",
        "Over the roofline": f"{default.cycles / default.result.roofline.cycles:.2f}",
        "Tuned: gain": f"{restricted.tuning.gain:.2f}",
        "Tuned: over the roofline": f"{restricted.roofline_ratio:.2f}",
        "Extended: gain": f"{extended.tuning.gain:.2f}",
        "Extended: over the roofline": f"{extended.roofline_ratio:.2f}",
    }


def format_gain_row(label, outcomes):
    def format_gain(*origins):
        gains = [outcome.tuning.gain for outcome in outcomes if outcome.origin in origins]
        return f"{geometric_mean(gains):.2f} ({len(gains)})" if gains else "-"

    roofline_ratios = [outcome.roofline_ratio for outcome in outcomes]
    return {
        "Search": label,
        "Gain (layers)": format_gain("vendor", "cubesim"),
        "Over the vendor's tilings": format_gain("vendor"),
        "Over cubesim's defaults": format_gain("cubesim"),
        "Minimum gain": f"{min(outcome.tuning.gain for outcome in outcomes):.2f}",
        "Best over the roofline": f"{geometric_mean(roofline_ratios):.2f}",
        "Median host s": f"{median(outcome.wall_seconds for outcome in outcomes):.2f}",
        "Median host CPU s": f"{median(outcome.cpu_seconds for outcome in outcomes):.2f}",
    }


def summarize_gains(outcomes):
    groups = {
        "The vendor's struct": lambda case, scope: scope == "vendor",
        "... dgrad": lambda case, scope: scope == "vendor" and case.gradient == "dgrad",
        "... wgrad": lambda case, scope: scope == "vendor" and case.gradient == "wgrad",
        "Layers that the vendor cannot run": lambda case, scope: scope == "cubesim",
        "Extended, dgrad strided in H or W": lambda case, _: (
            case.extended and case.is_strided_dgrad
        ),
        "Extended, the rest": lambda case, _: case.extended and not case.is_strided_dgrad,
    }
    for label, is_member in groups.items():
        if members := [
            outcome for outcome in outcomes if is_member(outcome.case, outcome.tuning.scope)
        ]:
            yield format_gain_row(label, members)


def read_convolutions(path):
    """Yield all three passes of the convolution on each line of a JSON Lines file."""
    for row in map(json.loads, path.read_text().splitlines()):
        for problem_type in CONVOLUTION_TYPES:
            yield path.stem.replace("-", " ").capitalize(), parse_problem_row(row, problem_type)


def score_defaults(problems):
    """Compare cubesim's own defaults with an extended search, by family of problems."""
    scores_by_family = defaultdict(list)
    for family, problem in dict.fromkeys(problems):
        operator, chip = get_operator(problem), cs.platform()
        cores, start = operator.get_max_core_count(problem, chip), time.process_time()
        _, origin = operator.choose_default_tiling(problem, chip, cores)
        milliseconds = 1000 * (time.process_time() - start)
        if origin == "cubesim":
            gain = cs.tune(problem, extended=True, progress=False).gain
            scores_by_family[family].append((gain, milliseconds))
            if gain > REPORTED_DEFAULT_RATIO:
                print(f"{gain:.2f}: {problem}", flush=True)
    scores_by_family["All"] = list(itertools.chain(*scores_by_family.values()))
    for family, scores in scores_by_family.items():
        gains, host_times = zip(*scores, strict=True)
        yield {
            "Problems": family,
            "Count": len(gains),
            "Default / tuned": f"{geometric_mean(gains):.2f}",
            "Worst": f"{max(gains):.2f}",
            "Median host CPU ms": f"{median(host_times):.0f}",
        }


def measure_convergence(cases):
    for label, extended in (("Default", False), ("Extended", True)):
        ratios = {}
        for case in (case for case in cases if case.extended == extended):
            default_search = case.tune()
            best = case.tune(budget=BUDGET_MULTIPLIER * default_search.budget).best
            ratios[f"{case.layer} {case.gradient}"] = default_search.best.time_us / best.time_us
        worst = max(ratios, key=ratios.get)
        yield {
            "Search": label,
            "Layers": len(ratios),
            f"Within {CONVERGENCE_RATIO - 1:.0%}": sum(
                ratio <= CONVERGENCE_RATIO for ratio in ratios.values()
            ),
            "Mean excess": f"{geometric_mean(ratios.values()) - 1:.1%}",
            "Worst": f"{ratios[worst] - 1:.1%}, {worst}",
        }


def enumerate_tilings(problem):
    """Yield every tiling, each field ranging up to its axis extent, independently of the tuner."""
    (_, cin, *plane), (cout, _, *taps) = problem.input_shape, problem.weight_shape

    def list_block_multiples(length):
        return range(16, length + 16, 16)

    if isinstance(problem, cs.Conv3dBackpropInput):
        m, n, k, rows = math.prod(plane), cin, cout * math.prod(taps), plane[0]
        operator_choices = {"task_n": list_block_multiples(cin)}
    else:
        rows, columns = problem.output_shape[2:]
        m, n, k = cout, cin * math.prod(taps), rows * columns
        operator_choices = {
            "task_m": list_block_multiples(cout),
            "task_channels": list_block_multiples(cin),
        }
    tiling_type = type(cs.default_tiling(problem))
    for base_m, base_n, base_k, l0 in itertools.product(
        *map(list_block_multiples, (m, n, k)), (1, 2)
    ):
        steps = {"step_ka": k / base_k, "step_kb": k / base_k}
        if "task_m" in operator_choices:
            steps |= {"step_m": m / base_m, "step_n": n / base_n}
        choices = {
            **operator_choices,
            **{name: range(1, math.ceil(maximum) + 1) for name, maximum in steps.items()},
            **dict.fromkeys(("cl0_buffers", "al1_buffers", "bl1_buffers"), (1, 2)),
            "task_rows": range(1, rows + 1),
            "order": ("n_outer", "m_outer"),
        }
        fixed = {"base_m": base_m, "base_n": base_n, "base_k": base_k}
        for values in itertools.product(*choices.values()):
            fields = dict(zip(choices, values, strict=True))
            yield tiling_type(**fixed, **fields, al0_buffers=l0, bl0_buffers=l0)


def compare_with_exhaustive_search():
    for name, problem in SMALL_PROBLEMS.items():
        results = [
            cs.estimate(problem, tiling, cores=SMALL_CORES)
            for tiling in enumerate_tilings(problem)
            if not find_export_errors(problem, tiling, cs.platform())
        ]
        tuning = cs.tune(problem, cores=SMALL_CORES, progress=False)
        yield {
            "Problem": name,
            "Legal tilings": f"{len(results):,}",
            "Exhaustive best, simulated us": f"{min(result.time_us for result in results):.3f}",
            "Tuner's best": f"{tuning.best.time_us:.3f}",
            "Tilings simulated": len(tuning.ranking),
        }


def compare_with_peer(command):
    outputs = (subprocess.check_output(shlex.split(command), text=True) for _ in range(3))
    runs = [json.loads(output.splitlines()[-1]) for output in outputs]
    times = {"ZigZag, as a GEMM": [min(run[key] for run in runs) for key in ("wall_s", "cpu_s")]}
    for label, problem in (("a GEMM", PEER_GEMM), ("a convolution", PEER_LAYER)):
        times[f"`tune`, as {label}"] = [
            measure_min_seconds(
                [lambda problem=problem: cs.tune(problem, progress=False)], 2, clock
            )[0]
            for clock in (time.perf_counter, time.process_time)
        ]
    for label, (wall, cpu) in times.items():
        yield {"Search": label, "Host s": f"{wall:.2f}", "Host CPU s": f"{cpu:.2f}"}


def publish_table(part, rows, page):
    """Print a table and, if `page` is given, replace the one after the part's marker in it."""
    with contextlib.redirect_stdout(io.StringIO()) as table:
        print_table(list(rows))
    print(table.getvalue(), end="", flush=True)
    if page:
        marker = f"<!-- benchmarks/tuning.py: {part} -->\n"
        table_pattern = re.escape(marker) + r"(\|.*\n)*\n?"
        page.write_text(
            re.sub(table_pattern, lambda _: marker + table.getvalue(), page.read_text())
        )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = ("defaults", "gains", "deeper", "small", "peer")
    parser.add_argument("directory", help="holds the vendor's golden-tiling-*.jsonl")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seed", type=int, default=0, help="defaults: draws the problems")
    parser.add_argument("--rounds", type=int, default=15, help="defaults: each draws 17 problems")
    parser.add_argument("--convolutions", type=Path, help="defaults: more shapes, as JSON Lines")
    parser.add_argument("--every", type=int, default=1, help="gains: use every Nth layer")
    parser.add_argument("--deeper-every", type=int, default=12, help="deeper: use every Nth layer")
    parser.add_argument("--peer", metavar="COMMAND", help="runs ZigZag")
    parser.add_argument("--update", type=Path, metavar="PAGE", help="replace its tables")
    options = parser.parse_args()
    if not (cases := read_tuning_cases(options.directory)):
        parser.error(f"{options.directory} has no golden-tiling-*.jsonl with network layers")

    def sample_cases(every):
        return [case for index, case in enumerate(cases) if index // 2 % every == every // 2]

    for problem in SMALL_PROBLEMS.values():  # loads the compiled kernels
        cs.estimate(problem)
    if "defaults" in options.parts:
        problems = [*draw_problems(options.seed, options.rounds)]
        problems += read_convolutions(options.convolutions) if options.convolutions else []
        publish_table("defaults", score_defaults(problems), options.update)
    if "gains" in options.parts:
        outcomes = [time_tuning(case) for case in sample_cases(options.every)]
        print_table(list(map(format_layer_row, outcomes[::2], outcomes[1::2], strict=False)))
        publish_table("gains", summarize_gains(outcomes), options.update)
    if "deeper" in options.parts:
        publish_table(
            "deeper", measure_convergence(sample_cases(options.deeper_every)), options.update
        )
    if "small" in options.parts:
        publish_table("small", compare_with_exhaustive_search(), options.update)
    if "peer" in options.parts and options.peer:
        publish_table("peer", compare_with_peer(options.peer), options.update)


if __name__ == "__main__":
    main()
