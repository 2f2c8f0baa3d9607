import numpy as np
import pytest

import sensorline as sl
from sensorline.nodes.cloud import pillarize, range_image


def assert_pillars(cloud, ctx, size, low, high, room, most):
    settings = {"size": size, "min": low, "max": high, "max_points": room, "max_pillars": most}
    got = pillarize(cloud, **settings, offsets=True, ctx=ctx)
    step = np.array([*size, high[2] - low[2]])
    with np.errstate(all="ignore"):
        cells = np.floor((cloud.xyz - np.float32(low)) / np.float32(step))
    inside = np.flatnonzero(np.all((cells >= 0) & (cells < np.round(np.subtract(high, low) / step)), axis=1))
    members = {}
    for row, cell in zip(inside.tolist(), cells[inside].astype(int).tolist(), strict=True):
        members.setdefault(tuple(cell), []).append(row)
    kept = {cell: rows[:room] for cell, rows in list(members.items())[:most]}
    wanted = np.zeros((len(kept), room, 10))
    for pillar, (cell, rows) in zip(wanted, kept.items(), strict=True):
        xyz, centre = cloud.xyz[rows].astype(float), (np.array(cell) + 0.5) * step + low
        pillar[: len(rows)] = np.hstack([xyz, cloud.fields["intensity"][rows, None], xyz - xyz.mean(0), xyz - centre])
    np.testing.assert_allclose(got.pillars, wanted, atol=1e-6)
    assert got.counts.tolist() == [len(rows) for rows in kept.values()]
    assert got.coords.tolist() == [[0, 0, y, x] for x, y, _ in kept]
    assert ctx.counts["overflow"] == len(inside) - got.counts.sum()
    for padded, plain in zip(pillarize(cloud, **settings, offsets=True, pad=True, ctx=ctx), got, strict=True):
        assert len(padded) == most and np.array_equal(padded[: len(plain)], plain) and not padded[len(plain) :].any()


def test_pillars_of_a_real_sweep_match_a_plain_loop(sweep, ctx):
    assert_pillars(sweep, ctx, (0.16, 0.16), (0, -39.68, -3), (69.12, 39.68, 1), 32, 12000)


@pytest.mark.parametrize("seed", range(9))
def test_pillars_of_messy_clouds_match_a_plain_loop(seed, messy, ctx):
    assert_pillars(messy(seed), ctx, (0.5, 2.0), (-4, -6, -2), (5, 4, 3), 1 + seed, 10 + 20 * seed)


def assert_range_image(cloud, ctx, width, height, down, up):
    got = range_image(cloud, size=(width, height), elevation=(down, up), fields=("intensity",), fill=-1, ctx=ctx)
    x, y, z = cloud.xyz.astype(float).T
    with np.errstate(all="ignore"):
        distance, pitch = np.sqrt(x * x + y * y + z * z), np.arctan2(z, np.hypot(x, y))
        pixels = np.c_[(0.5 - np.arctan2(y, x) / (2 * np.pi)) * width, (up - pitch) / (up - down) * height]
    seen = (distance > 0) & (distance < 3e38) & (pitch >= down) & (pitch <= up)
    pixels = np.where(seen[:, None], np.minimum(pixels, [width - 1, height - 1]), -1).astype(int)
    np.testing.assert_array_equal(got.pixels, pixels)
    order = np.flatnonzero(seen)[np.argsort(distance[seen], kind="stable")]
    nearest = order[np.unique(pixels[order], axis=0, return_index=True)[1]]
    wanted = np.full((1, 5, height, width), -1, np.float32)
    wanted[0][:, pixels[nearest, 1], pixels[nearest, 0]] = np.c_[distance, x, y, z, cloud.fields["intensity"]][
        nearest
    ].T
    np.testing.assert_array_equal(got.tensor, wanted)


def test_the_range_image_of_a_real_sweep_matches_numpy(sweep, ctx):
    assert_range_image(sweep, ctx, 1021, 64, -0.44, 0.06)


@pytest.mark.parametrize("seed", range(6))
def test_range_images_of_messy_clouds_match_numpy(seed, messy, ctx):
    assert_range_image(messy(seed), ctx, 1 + 14 * seed, 1 + 2 * seed, -0.9, 0.7)


def test_an_empty_cloud_gives_no_pillars_and_a_blank_image(ctx):
    empty = sl.PointCloud([], fields={"intensity": []})
    assert [part.shape for part in pillarize(empty, ctx=ctx)] == [(0, 32, 4), (0,), (0, 4)]
    assert not range_image(empty, ctx=ctx).tensor.any()


@pytest.mark.parametrize(
    ("node", "bad", "complaint"),
    [
        (pillarize, {"fields": ("intensty",)}, "Did you mean 'intensity'"),
        (pillarize, {"fields": ("rgb",)}, "one number per point"),
        (pillarize, {"size": (1e-5, 1e-5)}, "^size"),
        (pillarize, {"max_pillars": 10**9}, "^max_pillars"),
        (range_image, {"elevation": (-25, 3)}, "radians"),
        (range_image, {"size": (0, 64)}, "^size"),
    ],
)
def test_a_bad_setting_is_explained(node, bad, complaint):
    with pytest.raises(sl.SettingError, match=complaint):
        node(sl.PointCloud([[1, 0, 0]], fields={"intensity": [1], "rgb": [[1, 2, 3]]}), **bad)
