import json
from pathlib import Path

import attrs
import numpy as np
import pytest

import cubesim as cs
from cubesim.platforms.loader import fill_added_fields
from cubesim.sweeps import keys
from cubesim.sweeps.points import PLATFORM_FIELDS, Point, make_points
from cubesim.sweeps.running import parse_tune_options

STORED_SWEEP = Path(__file__).parents[2] / "fixtures/format_v1/sweep.jsonl"
MATMUL = cs.Matmul(m=256, n=512, k=384)


def compute_key(platform, **overrides):
    case = cs.Case(name="case", problem=MATMUL, platform=platform)
    return keys.compute_point_key(Point(case=case, overrides=overrides, tune_options=None))


def test_point_keys_match_format_1_file():
    """The keys cover the values of Ascend910B1, which a baseline of that release has."""
    stored = json.loads(STORED_SWEEP.with_name("suite.cycles.json").read_text())["platforms"]
    fields = next(table["fields"] for table in stored.values() if not table["own"])
    values = fill_added_fields({"family": "2201"} | fields)
    released = attrs.evolve(cs.platform("Ascend910B1"), **values)
    vary = {"base_m": [64, 128, 1024], "al0_buffers": [1, 2]}
    points = make_points({"=projection": MATMUL}, {"base_n": 128, "base_k": 64}, None, vary, None)
    add = cs.Add(input0_shape=(64, 1024), input1_shape=(1024,))
    points += make_points({"add": add}, None, None, {}, parse_tune_options(True, False))
    points = [
        attrs.evolve(point, case=attrs.evolve(point.case, platform=released)) for point in points
    ]
    expected = [row["point"] for row in cs.read_sweep(STORED_SWEEP)]
    assert list(map(keys.compute_point_key, points)) == expected


def test_point_key_changes_with_every_numeric_platform_field():
    platform = cs.platform()
    names = [name for name in PLATFORM_FIELDS if type(getattr(platform, name)) in (int, float)]
    point_keys = {compute_key(platform)}
    for name in names:
        modified = attrs.evolve(platform)
        object.__setattr__(modified, name, getattr(platform, name) + 1)  # Skip range validation.
        point_keys.add(compute_key(modified))
    assert len(point_keys) == len(names) + 1


@pytest.mark.parametrize(("value", "is_unchanged"), [(4, True), (8, False)])
def test_point_key_includes_added_field_unless_at_default(monkeypatch, value, is_unchanged):
    platform = cs.platform()
    old_key = compute_key(platform)
    fields = {"added_cycles": attrs.field(default=4)}
    later_type = attrs.make_class("Platform", fields, (cs.Platform,), frozen=True, kw_only=True)
    monkeypatch.setattr(keys, "Platform", later_type)
    monkeypatch.setattr(keys, "PLATFORM_FIELD_NAMES", (*keys.PLATFORM_FIELD_NAMES, *fields))
    later_platform = later_type(**attrs.asdict(platform, recurse=False), added_cycles=value)
    assert (compute_key(later_platform) == old_key) == is_unchanged


def test_point_key_treats_numpy_integers_as_integers():
    expected = compute_key(cs.platform(), stride=(1, 2))
    assert compute_key(cs.platform(), stride=(1, np.int64(2))) == expected


def test_model_digest_excludes_code_that_cannot_change_rows():
    directories = {path.parent.name for path in keys.list_model_files()}
    assert directories >= {"timing", "matmul", "tuner", "runtime"}
    assert directories.isdisjoint({"cli", "reporting", "regression", "calibration", "networks"})
