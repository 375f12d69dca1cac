"""Files stored by release 0.1.0 load without loss. Expected values come from stdlib parsers."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import attrs
import pytest

import cubesim as cs
from cubesim.regression.baseline import read_baseline

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format_v1"


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(FIXTURES, tmp_path / "stored")


def parse_file(path):
    parse = tomllib.loads if path.suffix == ".toml" else json.loads
    return parse(path.read_text(encoding="utf-8"))


def assert_has_fields(record, expected):
    actual = {name: getattr(record, name) for name in expected}
    assert json.loads(json.dumps(actual)) == expected


@pytest.mark.parametrize("name", ["platform", "dsp_platform", "coupled_platform"])
def test_platform_loads_every_stored_field(name):
    path = FIXTURES / f"{name}.toml"
    expected = {
        field: entry["value"] if isinstance(entry, dict) else entry
        for field, entry in parse_file(path).items()
        if field != "format_version"
    }
    assert_has_fields(cs.platform(path), expected)


@pytest.mark.parametrize("name", ["cases.toml", "cases.json"])
def test_read_cases_loads_every_stored_field(name):
    tables = parse_file(FIXTURES / "cases.json")["cases"]  # TOML has no null; the cases are equal
    for case, table in zip(cs.read_cases(FIXTURES / name), tables, strict=True):
        problem, tiling, platform = map(table.pop, ("problem", "tiling", "platform"))
        assert type(case.problem).__name__ == problem.pop("operator")
        assert_has_fields(case.problem, problem)
        del tiling["complete"]
        assert_has_fields(case.tiling, tiling)
        if isinstance(platform, str):
            platform = {"name": platform}
        elif "extends" in platform:
            platform["name"] = platform.pop("extends")
        assert_has_fields(case.platform, platform)
        assert_has_fields(case, table)
        assert case.estimate().cycles > 0


@pytest.mark.parametrize("name", ["suite.cycles.json", "builder_kernels.cycles.json"])
def test_read_baseline_loads_every_stored_field(name):
    stored, snapshots = parse_file(FIXTURES / name), read_baseline(FIXTURES / name)
    assert snapshots.keys() == stored["cases"].keys()
    for case_name, table in stored["cases"].items():
        expected = table | {"platform": stored["platforms"][table["platform"]]}
        assert attrs.asdict(snapshots[case_name]).items() >= expected.items()


def assert_rebase_preserved_cases(directory, name):
    """A rebase may change cycle counts, but no field of a problem (its digest too) or a tiling."""
    stored, rebased = (parse_file(parent / name)["cases"] for parent in (FIXTURES, directory))
    assert rebased.keys() == stored.keys()
    for case_name, table in stored.items():
        for key in ("problem", "tiling"):
            assert rebased[case_name][key].items() >= table[key].items()


def test_suite_baseline_needs_an_update_only_for_new_default_tilings(directory):
    report = cs.check_suite(directory / "suite.toml", rebase=True)
    for verdict in report.verdicts:
        categories = {cause.kind for cause in verdict.causes}
        assert verdict.ok or "default tiling" in categories, str(report)
        assert not categories & {"program", "platform"}, str(report)
    assert_rebase_preserved_cases(directory, "suite.cycles.json")
    assert cs.check_suite(directory / "suite.toml", update=True)
    assert cs.check_suite(directory / "suite.toml")


def test_builder_baseline_passes_a_rebase_and_keeps_its_digests(directory):
    command = [sys.executable, "-m", "pytest", "-p", "cubesim.regression.plugin"]
    # An update records the current digests, whereas a rebase could retain the stored ones.
    for option in ("--rebase-cycles", "--update-cycles"):
        process = subprocess.run(
            [*command, "builder_kernels.py", option],
            cwd=directory,
            env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stdout + process.stderr
        assert_rebase_preserved_cases(directory, "builder_kernels.cycles.json")


def parse_sweep_rows():
    lines = (FIXTURES / "sweep.jsonl").read_text(encoding="utf-8").splitlines()
    rows = list(map(json.loads, lines))
    for row in rows:
        del row["format_version"]
    return rows


@pytest.mark.parametrize("name", ["sweep.csv", "sweep.jsonl"])
def test_read_sweep_loads_every_stored_row(name):
    rows = cs.read_sweep(FIXTURES / name)
    assert len(rows) == 7
    for row, expected in zip(rows, parse_sweep_rows(), strict=True):
        assert row.items() >= expected.items()


@pytest.mark.filterwarnings("ignore:.*another version of cubesim")
@pytest.mark.parametrize("name", ["sweep.csv", "sweep.jsonl"])
def test_sweep_resumes_without_losing_a_row(directory, name):
    path = directory / name
    # The varied platform field adds a column, so the CSV file is rewritten.
    (new_row,) = cs.sweep(cs.Matmul(m=32, n=32, k=32), vary={"l0c_bytes": [65536]}, output=path)
    for row, expected in zip(cs.read_sweep(path), [*parse_sweep_rows(), new_row], strict=True):
        assert row.items() >= expected.items()
