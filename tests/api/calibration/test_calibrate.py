import subprocess
import sys

import attrs
import pytest
from click.testing import CliRunner

import cubesim as cs
from cubesim.calibration.plausibility import compute_field_bounds
from cubesim.calibration.timings import make_library_timing
from cubesim.cli.main import main
from tests.support.profile_files import make_profile_row, write_profile

SHIPPED = cs.platform("Ascend910B1")
FACTORS = {"launch_us": 3, "gm_gb_per_s": 0.7, "nd2nz_bytes_per_cycle": 0.6}
CHANGED = attrs.evolve(
    SHIPPED, **{name: getattr(SHIPPED, name) * factor for name, factor in FACTORS.items()}
)


def time_library_kernel(problem, platform, cores=None):
    """Return the time of the library's kernel, with the tiling chosen for SHIPPED."""
    case = make_library_timing("kernel", problem, SHIPPED, cores, "cold").case
    return attrs.evolve(case, platform=platform).estimate().time_us


def make_profile_rows(platform, clock_mhz=None):
    """Return the rows that a device identical to `platform` would produce."""
    rows = []
    for m, n, k, cores in [
        (32, 48, 64, 1),
        (64, 256, 2048, 1),
        (128, 512, 1024, 2),
        (512, 768, 256, 8),
        (16, 6144, 2048, 24),
        (1024, 1536, 512, 24),
    ]:
        time_us = time_library_kernel(cs.Matmul(m=m, n=n, k=k), platform, cores)
        counters = clock_mhz and ("NO", time_us, time_us * cores * clock_mhz, "N/A")
        rows.append(
            make_profile_row(
                "MatMul", f"{m},{k};{k},{n}", f"{m},{n}", time_us, cores, counters=counters
            )
        )
    for size, cores in [(64, 1), (1 << 16, 1), (1 << 22, 48), (1 << 24, 48)]:
        add = cs.Add(input0_shape=size, input1_shape=size)
        time_us = time_library_kernel(add, platform, cores)
        rows.append(
            make_profile_row("Add", f"{size};{size}", f"{size}", time_us, cores, "AI_VECTOR_CORE")
        )
    return rows


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    return write_profile(
        tmp_path_factory.mktemp("profile") / "op_summary.csv", make_profile_rows(CHANGED)
    )


def test_calibrate_recovers_known_platform(profile, tmp_path):
    fields = [*FACTORS, "vector_reduce_cycles"]
    calibration = cs.calibrate(profile, tmp_path / "fitted.toml", l2="cold", fields=fields)
    platform = cs.platform(tmp_path / "fitted.toml")
    assert platform == calibration.platform
    assert platform.calibrated
    for name in FACTORS:
        assert getattr(platform, name) == pytest.approx(getattr(CHANGED, name), rel=0.05)
        assert platform.provenance[name].basis == "fitted"
    assert calibration.undetermined == ("vector_reduce_cycles",)
    assert platform.provenance["vector_reduce_cycles"] == SHIPPED.provenance["vector_reduce_cycles"]
    assert calibration.cross_validated.median < 0.02 < 0.1 < calibration.before.median


def test_calibrate_default_fields_predict_unseen_problem(profile):
    platform = cs.calibrate(profile, l2="cold").platform
    problem = cs.Matmul(m=48, n=4096, k=4096)
    shipped, fitted, expected = (
        time_library_kernel(problem, candidate) for candidate in (SHIPPED, platform, CHANGED)
    )
    assert fitted == pytest.approx(expected, rel=0.04)
    assert shipped != pytest.approx(expected, rel=0.1)


def test_calibrate_resists_outlier_and_reports_its_error(tmp_path):
    rows = make_profile_rows(CHANGED)
    rows[-2][3] *= 5
    calibration = cs.calibrate(write_profile(tmp_path / "p.csv", rows), l2="cold", fields=FACTORS)
    assert calibration.platform.gm_gb_per_s == pytest.approx(CHANGED.gm_gb_per_s, rel=0.08)
    assert calibration.cross_validated.p90 > 0.07


@pytest.fixture(scope="module")
def decoding_profile(tmp_path_factory):
    """Decoding matmuls that read their weights from GM, on a device identical to SHIPPED."""
    rows = []
    for n in (3072, 4608, 6144, 7680, 9216):
        time_us = time_library_kernel(
            cs.Matmul(m=16, n=n, k=1024), attrs.evolve(SHIPPED, write_back_share=0)
        )
        rows.append(make_profile_row("MatMul", f"16,1024;1024,{n}", f"16,{n}", time_us))
    return write_profile(tmp_path_factory.mktemp("decoding") / "op_summary.csv", rows)


def test_calibrate_keeps_bandwidths_of_exact_platform_by_default(decoding_profile):
    calibration = cs.calibrate(decoding_profile, fields=["gm_gb_per_s", "l2_gb_per_s"])
    assert calibration.before.p90 == 0
    assert calibration.platform.gm_gb_per_s == SHIPPED.gm_gb_per_s
    assert calibration.platform.l2_gb_per_s == SHIPPED.l2_gb_per_s
    assert (calibration.platform.calibrated, calibration.warnings) == (True, ())


def test_calibrate_keeps_l2_at_least_as_fast_as_gm(decoding_profile, tmp_path):
    """With the wrong L2 state, only an L2 slower than GM would reproduce the times."""
    fields = ["gm_gb_per_s", "l2_gb_per_s"]
    calibration = cs.calibrate(decoding_profile, tmp_path / "fit.toml", l2="warm", fields=fields)
    platform = cs.platform(tmp_path / "fit.toml")
    assert platform.l2_gb_per_s >= platform.gm_gb_per_s
    assert not platform.calibrated
    assert "l2_gb_per_s reached its physical limit" in calibration.warnings[0]
    assert "marked uncalibrated" in str(calibration)


@pytest.mark.parametrize(
    ("is_calibrated", "expected"),
    [
        (True, {"gm_gb_per_s": (500, 2000), "l2_gb_per_s": (2000, 6000)}),
        (True, {"l2_gb_per_s": (1500, 6000), "l2_latency_cycles": (0, 400)}),
        (False, {"gm_gb_per_s": (500, 4000)}),
        (False, {"gm_gb_per_s": (500, 2449.49), "l2_gb_per_s": (2449.49, 12000)}),
    ],
)
def test_field_bounds_keep_gm_below_its_peak_and_below_l2(is_calibrated, expected):
    platform = attrs.evolve(
        SHIPPED,
        calibrated=is_calibrated,
        gm_gb_per_s=1500,
        l2_gb_per_s=4000,
        l2_write_gb_per_s=4000,
        l2_latency_cycles=200,
        gm_latency_cycles=400,
    )
    bounds = compute_field_bounds(platform, list(expected))
    assert bounds == {name: pytest.approx(limits) for name, limits in expected.items()}


def test_calibrate_does_not_mark_inaccurate_fit_as_calibrated(tmp_path):
    rows = make_profile_rows(SHIPPED)[:6]
    for row, factor in zip(rows, [2, 0.5] * 3, strict=True):
        row[3] *= factor
    calibration = cs.calibrate(write_profile(tmp_path / "p.csv", rows), fields="launch_us")
    assert not calibration.platform.calibrated
    assert any("error exceeds 15%" in warning for warning in calibration.warnings)


def test_calibrate_keeps_platform_uncalibrated_without_memory_evidence(decoding_profile):
    initial = attrs.evolve(SHIPPED, calibrated=False)
    assert [
        cs.calibrate(decoding_profile, platform=initial, fields=name).platform.calibrated
        for name in ("launch_us", "gm_gb_per_s")
    ] == [False, True]


def test_calibrate_reads_clock_from_cycle_counters(tmp_path):
    path = write_profile(
        tmp_path / "p.csv", make_profile_rows(attrs.evolve(SHIPPED, clock_mhz=1650), 1650)
    )
    platform = cs.calibrate(path, l2="cold", fields="launch_us").platform
    assert (platform.clock_mhz, platform.provenance["clock_mhz"].basis) == (1650, "measured")


def test_calibrate_rejects_invalid_input_without_writing(profile, tmp_path):
    short_profile = write_profile(
        tmp_path / "short.csv",
        [*make_profile_rows(SHIPPED)[:2] * 3, make_profile_row("Sort", "8", "8")],
    )
    with pytest.raises(cs.ProblemError, match=r"(?s)needs 5 distinct .* got 2.*Sort"):
        cs.calibrate(short_profile, tmp_path / "fitted.toml")
    with pytest.raises(cs.PlatformError, match="did you mean 'gm_gb_per_s'"):
        cs.calibrate(profile, tmp_path / "fitted.toml", fields=["gm_gb_per_sec"])
    with pytest.raises(cs.PlatformError, match=r"must end in \.toml"):
        cs.calibrate(profile, profile)
    assert list(tmp_path.iterdir()) == [short_profile]


def test_calibrate_command_writes_loadable_platform(profile, tmp_path):
    output, invoke = str(tmp_path / "fitted.toml"), CliRunner().invoke
    fit = invoke(main, ["calibrate", str(profile), "--field", "gm_gb_per_s", "--output", output])
    assert "cross-validated" in fit.stdout
    compared = invoke(main, ["compare", str(profile), "--platform", output])
    # One field cannot account for the three that differ.
    assert "compared with Ascend910B1 (fitted), uncalibrated\n" in compared.stdout


def test_calibrate_import_does_not_load_scipy_optimize():
    code = "import sys, cubesim; cubesim.calibrate; assert 'scipy.optimize' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
