"""The same gate from pytest, for tilings that your own code works out.

Record with `pytest --update-cycles`, and commit test_host_tiler.cycles.json.
"""

import pytest

import cubesim as cs


def choose_tiling(problem):
    """Your host tiler goes here."""
    return cs.MatmulTiling(base_m=min(problem.m, 128), base_n=256, base_k=64, step_ka=4, step_kb=4)


@pytest.mark.parametrize("tokens", [16, 512, 4096])
def test_projection(cycles, tokens):
    problem = cs.Matmul(m=tokens, n=1024, k=1024)
    cycles(cs.estimate(problem, choose_tiling(problem)))
