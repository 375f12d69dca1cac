"""The layout converters, against the position of an element as the vendor documents it."""

import itertools

import numpy as np
import pytest

import cubesim as cs
from cubesim.kernels.formats.host_threads import MAX_THREAD_COUNT


def make_numbered_array(shape, dtype):
    return np.arange(1, np.prod(shape) + 1).reshape(shape).astype(dtype)


@pytest.mark.parametrize(("dtype", "c0"), [(np.uint16, 16), (np.float32, 8), (np.float64, 4)])
def test_ndc1hwc0_matches_documented_indices(dtype, c0):
    x = make_numbered_array((2, 19, 2, 3, 101), dtype)
    packed = cs.to_ndc1hwc0(x)
    n, c, d, h, w = np.indices(x.shape)
    assert packed.shape == (2, 2, -(-19 // c0), 3, 101, c0)
    assert (packed[n, d, c // c0, h, w, c % c0] == x).all()
    assert np.count_nonzero(packed) == x.size
    assert (cs.from_ndc1hwc0(packed.ravel(), x.shape) == x).all()


@pytest.mark.parametrize(("dtype", "c0"), [(np.uint16, 16), (np.float32, 8), (np.float32, 16)])
@pytest.mark.parametrize("cout", [21, 32])
def test_fractal_z_3d_matches_documented_indices(dtype, c0, cout):
    weight, blocks = make_numbered_array((cout, 19, 2, 3, 4), dtype), -(-19 // c0)
    packed = cs.to_fractal_z_3d(weight, c0=c0)
    o, i, kd, kh, kw = np.indices(weight.shape)
    assert packed.shape == (2 * blocks * 12, 2, 16, c0)
    assert (
        packed[((kd * blocks + i // c0) * 3 + kh) * 4 + kw, o // 16, o % 16, i % c0] == weight
    ).all()
    assert np.count_nonzero(packed) == weight.size
    assert (cs.from_fractal_z_3d(packed, weight.shape) == weight).all()


def test_fractal_z_3d_merges_depthwise_filters_diagonally():
    weight = make_numbered_array((20, 1, 1), np.float16)
    packed = cs.to_fractal_z_3d(weight, groups=20)
    np.testing.assert_array_equal(packed[0, 0], np.diag(np.arange(1, 17)))
    np.testing.assert_array_equal(packed[1, 0], np.diag([17, 18, 19, 20] + [0] * 12))
    assert (cs.from_fractal_z_3d(packed, weight.shape, groups=20) == weight).all()


def test_from_ndc1hwc0_rejects_wrong_size():
    with pytest.raises(cs.ProblemError, match="packed has 100 elements"):
        cs.from_ndc1hwc0(np.zeros(100, np.float16), (1, 3, 2, 2, 2))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.uint64])
def test_ndc1hwc0_round_trips_partial_blocks(dtype):
    for channels, pixels in itertools.product(range(1, 18), repeat=2):
        x = make_numbered_array((1, channels, pixels), dtype)
        packed = cs.to_ndc1hwc0(x, c0=32)
        np.testing.assert_array_equal(
            packed[0, 0, 0, 0], np.pad(x[0].T, [(0, 0), (0, 32 - channels)])
        )
        np.testing.assert_array_equal(cs.from_ndc1hwc0(packed, x.shape), x)


def test_ndc1hwc0_round_trips_with_multiple_threads():
    x = make_numbered_array((3, 40, 5, 41, 41), np.uint32)
    with MAX_THREAD_COUNT.set(3):
        packed = cs.to_ndc1hwc0(x)
        assert (cs.from_ndc1hwc0(packed, x.shape) == x).all()
    assert (packed == x.reshape(3, 5, 8, 5, 41, 41).transpose(0, 3, 1, 4, 5, 2)).all()


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
@pytest.mark.parametrize("cin", [16, 19, 48])
@pytest.mark.parametrize("groups", [1, 2])
def test_fractal_z_3d_packs_pointwise_filters(dtype, cin, groups):
    weight, c0 = make_numbered_array((32 * groups, cin, 1, 1), dtype), 16
    weight.flags.writeable = False
    packed = cs.to_fractal_z_3d(weight, groups, c0)
    assert np.count_nonzero(packed) == weight.size
    assert (cs.from_fractal_z_3d(packed, weight.shape, groups) == weight).all()
    if groups == 1 or cin % c0 == 0:  # otherwise the groups are merged
        o, i = np.indices(weight.shape[:2])
        row = o // 32 * (cin // c0) + i // c0
        assert (packed[row, o % 32 // 16, o % 16, i % c0] == weight[..., 0, 0]).all()


@pytest.mark.parametrize("shape", [(3, 32, 1), (3, 19, 1), (1, 16, 1), (0, 16, 1), (2, 0, 1)])
def test_ndc1hwc0_packs_single_pixels(shape):
    x = make_numbered_array(shape, np.uint16)
    packed = cs.to_ndc1hwc0(x)
    np.testing.assert_array_equal(
        packed.ravel(), np.pad(x, [(0, 0), (0, -shape[1] % 16), (0, 0)]).ravel()
    )
    np.testing.assert_array_equal(cs.from_ndc1hwc0(packed, shape), x)
