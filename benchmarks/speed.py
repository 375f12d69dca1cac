"""Host time of every operator, dtype and interface, relative to a peer in the same run.

Problems are drawn with a fresh seed. Each time is the minimum over interleaved rounds of cubesim
and its peer, with equal thread counts. The output is the tables of the performance page.
"""

import argparse

import numba
import numpy as np
import torch

from host_time import baseline, convolutions, interfaces, operators, tilesim
from host_time.random_problems import (
    DTYPES_BY_PROBLEM_TYPE,
    SIZES,
)

SECTIONS = {
    "operators": operators.benchmark_operators,
    "broadcasts": operators.benchmark_broadcasts,
    "layer": convolutions.benchmark_c3d_layer,
    "networks": convolutions.benchmark_network_layers,
    "tilesim": tilesim.benchmark_against_tilesim,
    "kernels": interfaces.benchmark_kernels,
    "blocks": interfaces.benchmark_blocks,
    "layouts": interfaces.benchmark_layouts,
    "reports": interfaces.benchmark_reports,
    "commands": interfaces.benchmark_commands,
    "estimate": baseline.benchmark_estimate,
    "start-up": baseline.benchmark_start_up,
}
OPERATOR_NAMES = [problem_type.__name__ for problem_type in DTYPES_BY_PROBLEM_TYPE]
DTYPE_NAMES = sorted(set().union(*DTYPES_BY_PROBLEM_TYPE.values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--operators", nargs="+", choices=OPERATOR_NAMES, default=OPERATOR_NAMES)
    parser.add_argument("--dtypes", nargs="+", choices=DTYPE_NAMES, default=DTYPE_NAMES)
    parser.add_argument("--baseline", metavar="PYTHON", help="the interpreter of another checkout")
    parser.add_argument("--seed", type=int, default=np.random.default_rng().integers(10**6))
    parser.add_argument("--threads", type=int, default=numba.config.NUMBA_NUM_THREADS)
    parser.add_argument("--layers", metavar="DIR", help="holds the vendor's golden-tiling-*.jsonl")
    parser.add_argument("--tilesim", metavar="COMMAND", help=tilesim.PEER_HELP)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    print(f"Seed {options.seed}, {options.threads} threads\n")
    for name in options.only:
        print(f"## {name}\n\n{SECTIONS[name].__doc__}\n", flush=True)
        SECTIONS[name](options, np.random.default_rng([options.seed, list(SECTIONS).index(name)]))


if __name__ == "__main__":
    main()
