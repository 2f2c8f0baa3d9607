from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import scipy.spatial
from scipy.spatial.transform import Rotation

import sensorline as sl
from sensorline.nodes.cloud import cluster, crop_box, remove_ground, voxel_downsample

EMPTY = sl.PointCloud(np.zeros((0, 3)), fields={"ring": np.zeros(0, np.uint16), "normal": np.zeros((0, 3))})


@pytest.mark.parametrize("seed", range(9))
@pytest.mark.parametrize("invert", [False, True])
def test_a_crop_keeps_what_a_mask_keeps(seed, invert, messy, ctx):
    cloud, low, high = messy(seed), (-2, -np.inf, 0), (3, 1, np.inf)
    keep = (np.all((cloud.xyz >= low) & (cloud.xyz <= high), axis=1) != invert) & np.isfinite(cloud.xyz).all(axis=1)
    wanted = sl.PointCloud(cloud.xyz[keep], fields={name: field[keep] for name, field in cloud.fields.items()})
    assert crop_box(cloud, min=low, max=high, invert=invert, ctx=ctx) == wanted
    assert ctx.counts["bytes_copied"] == (0 if cloud.xyz.flags.aligned else cloud.xyz.nbytes)


def test_a_point_on_a_face_is_inside_and_text_fields_follow():
    cloud = sl.PointCloud([[0.1, 0, 0], [0.3, 0, 0], [0.4, 0, 0]], fields={"name": np.array(["a", "b", "c"], object)})
    assert crop_box(cloud, min=(0.1, 0, 0), max=(0.3, 0, 0)).fields["name"].tolist() == ["a", "b"]


def assert_centroids(cloud, size, ctx=None):
    got = voxel_downsample(cloud, size=size, ctx=ctx)
    rows = np.flatnonzero(np.isfinite(cloud.xyz).all(axis=1))
    values = np.c_[cloud.xyz, cloud.fields["intensity"]][rows].astype(float)
    cells = np.floor(values[:, :3] / size)
    _, first, which, counts = np.unique(cells, axis=0, return_index=True, return_inverse=True, return_counts=True)
    means = np.stack([np.bincount(which, column) / counts for column in values.T], axis=1)
    order = np.argsort(got.fields["row"])
    np.testing.assert_array_equal(got.fields["row"][order], np.sort(rows[first]))
    np.testing.assert_allclose(np.c_[got.xyz, got.fields["intensity"]][order], means[np.argsort(first)], 2e-7, 1e-12)
    return got


@pytest.mark.parametrize("size", [0.05, 0.2, 1000.0])
def test_voxels_of_a_real_sweep_match_numpy(size, sweep):
    got = assert_centroids(sl.PointCloud(sweep.xyz, fields={**sweep.fields, "row": np.arange(len(sweep))}), size)
    assert np.all(np.diff(got.fields["row"]) > 0)


@pytest.mark.parametrize("seed", range(15))
def test_voxels_of_messy_clouds_match_numpy(seed, messy, ctx):
    assert_centroids(messy(seed), [1.0, 0.3, 5.0, 1e-6][seed % 4], ctx)


def test_voxels_far_from_zero_match_numpy(messy):
    cloud = messy(4)
    assert_centroids(sl.PointCloud(cloud.xyz + np.float32([4e5, -5e6, 0]), fields=cloud.fields), 0.7)


def test_voxels_average_colours_but_not_labels_or_packed_colours():
    fields = {
        "rgb": np.uint8([[255, 0, 10], [253, 100, 20]]),
        "rgba": np.float32([1e-39, 5]),
        "ring": np.uint16([3, 9]),
        "time": np.array([1.7e9, 1.7e9 + 0.5]),
        "normal": np.float16([[1, 0], [0, 1]]),
    }
    got = voxel_downsample(sl.PointCloud([[0.1, 0, 0], [0.3, 0, 0]], fields=fields), size=1).fields
    wanted = {"rgb": [254, 50, 15], "rgba": fields["rgba"][0], "ring": 3, "time": 1.7e9 + 0.25, "normal": [0.5, 0.5]}
    assert {name: field[0].tolist() for name, field in got.items()} == wanted
    assert all(got[name].dtype == fields[name].dtype for name in fields)


def test_threads_and_later_calls_do_not_disturb_a_result(sweep):
    sizes = [0.1, 0.2, 0.4, 0.8] * 3
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda size: voxel_downsample(sweep, size=size), sizes))
    assert got == [voxel_downsample(sweep, size=size) for size in sizes]


def room(rng):
    """A floor, a denser ceiling, a denser wall and a crate."""
    floor = np.c_[rng.uniform(-10, 10, (3000, 2)), rng.normal(0, 0.02, 3000)]
    ceiling = np.c_[rng.uniform(-10, 10, (3500, 2)), rng.normal(3, 0.02, 3500)]
    wall = np.c_[np.full(4000, 10.0), rng.uniform(-10, 10, 4000), rng.uniform(0.3, 3, 4000)]
    return np.r_[floor, ceiling, wall, rng.uniform(0.3, 1, (500, 3))]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("roll", "up", "shift"), [(8, (0, 0, 1), -1.7), (95, (0, -1, 0), 900)])
def test_the_floor_goes_and_ceiling_and_wall_stay(seed, roll, up, shift):
    xyz = Rotation.from_euler("x", roll, degrees=True).apply(room(np.random.default_rng(seed))) + shift
    xyz = np.r_[xyz, np.zeros((9000, 3)), np.full((10, 3), np.nan)]
    cloud = sl.PointCloud(xyz, fields={"row": np.arange(len(xyz))})
    assert remove_ground(cloud, up=up, seed=seed).fields["row"].tolist() == list(range(3000, 11000))
    assert remove_ground(cloud, up=up, seed=seed, invert=True).fields["row"].tolist() == list(range(3000))


def test_rolling_ground_is_followed_and_what_stands_on_it_stays():
    rng = np.random.default_rng(0)
    xy = np.r_[rng.uniform(-40, 40, (30000, 2)), np.repeat(rng.uniform(-35, 35, (20, 2)), 30, axis=0)]
    lift = np.r_[rng.normal(0, 0.02, 30000), rng.uniform(0.4, 1.8, 600)]
    hills = 0.8 * np.sin(xy[:, 0] / 15) * np.cos(xy[:, 1] / 20)
    cloud = sl.PointCloud(np.c_[xy, hills + lift], fields={"row": np.arange(len(xy))})
    assert remove_ground(cloud).fields["row"].tolist() == list(range(30000, 30600))
    assert len(remove_ground(cloud, patch=None)) > 5000


def test_real_ground_is_repeatable_and_hardly_depends_on_the_seed(sweep):
    near = crop_box(sweep, min=(-20, -20, -5), max=(20, 20, 5))
    near = sl.PointCloud(near.xyz, fields={"row": np.arange(len(near))})
    first, again, other = (remove_ground(near, seed=seed, invert=True) for seed in (1, 1, 2))
    assert first == again
    assert len(first) > len(near) / 5
    assert np.median(first.xyz[:, 2]) < np.percentile(near.xyz[:, 2], 30)
    assert len(np.setxor1d(first.fields["row"], other.fields["row"])) < len(first) / 20


def test_with_no_ground_in_sight_the_points_stay_and_it_is_counted(ctx):
    wall = sl.PointCloud(room(np.random.default_rng(0))[6500:10500])
    assert remove_ground(wall, ctx=ctx) == wall
    assert ctx.counts == {"no_ground": 1}


@pytest.mark.parametrize("seed", range(9))
def test_ground_and_the_rest_share_out_a_messy_cloud(seed, messy):
    cloud = messy(seed)
    rows = np.concatenate([remove_ground(cloud, invert=invert).fields["row"] for invert in (False, True)])
    assert sorted(rows) == np.flatnonzero(np.isfinite(cloud.xyz).all(axis=1)).tolist()


def assert_components(cloud, tolerance, least, most):
    points, objects = cluster(cloud, tolerance=tolerance, min_points=least, max_points=most)
    rows = np.flatnonzero((np.abs(cloud.xyz) < 1e6).all(axis=1))
    pairs = scipy.spatial.KDTree(cloud.xyz[rows]).query_pairs(tolerance, output_type="ndarray")
    links = scipy.sparse.coo_array((np.ones(len(pairs)), pairs.T), shape=(len(rows),) * 2)
    count, labels = scipy.sparse.csgraph.connected_components(links, directed=False)
    groups = [rows[labels == k].tolist() for k in range(count)]
    got = [points.fields["row"][points.fields["cluster"] == k].tolist() for k in range(len(objects))]
    assert sorted(got) == sorted(group for group in groups if least <= len(group) <= (most or np.inf))
    assert objects.fields["count"].tolist() == sorted(map(len, got), reverse=True) == list(map(len, got))
    for group, centre, size in zip(got, objects.xyz, objects.fields["size"], strict=True):
        corners = cloud.xyz[group].min(axis=0), cloud.xyz[group].max(axis=0)
        np.testing.assert_allclose([centre - size / 2, centre + size / 2], corners, atol=1e-4)
    return objects


@pytest.mark.parametrize("seed", range(12))
def test_clusters_are_scipys_connected_components(seed, messy):
    assert_components(messy(seed), [0.4, 0.7, 1.5][seed % 3], 1 + seed % 4, 40 if seed % 2 else None)


def test_clusters_of_a_real_sweep_are_scipys_connected_components(sweep):
    above = remove_ground(sweep).xyz[::3]
    assert len(assert_components(sl.PointCloud(above, fields={"row": np.arange(len(above))}), 0.4, 10, None)) > 20


@pytest.mark.parametrize("cloud", [EMPTY, sl.PointCloud(np.full((40, 3), np.nan))], ids=["empty", "all NaN"])
def test_nothing_in_gives_an_empty_cloud_with_its_fields(cloud):
    for got in crop_box(cloud), voxel_downsample(cloud, size=1), remove_ground(cloud), cluster(cloud).points:
        assert got.xyz.shape == (0, 3)
        assert all(got.fields[k].dtype == v.dtype and got.fields[k].shape == v.shape for k, v in cloud.fields.items())
    assert cluster(cloud).objects.fields["size"].shape == (0, 3)


@pytest.mark.parametrize(
    ("node", "bad"),
    [
        (crop_box, {"max": (0, 0, 0), "min": (0, 1, 0)}),
        (crop_box, {"min": (0, 0)}),
        *((voxel_downsample, {"size": size}) for size in (0, -1, np.nan, np.inf, 1e-300, "1")),
        (remove_ground, {"max_tilt": 15}),
        (remove_ground, {"up": (0, 0, 0)}),
        (remove_ground, {"seed": -1}),
        (cluster, {"tolerance": 0}),
        (cluster, {"max_points": 3}),
    ],
)
def test_a_bad_setting_is_named(node, bad):
    with pytest.raises(sl.SettingError, match=f"^{next(iter(bad))}:"):
        node(EMPTY, **bad)


def test_a_whole_number_intensity_is_averaged_and_a_ring_is_not():
    levels = np.array([250, 254], np.uint8)
    thinned = voxel_downsample(sl.PointCloud(np.zeros((2, 3)), fields={"intensity": levels, "ring": levels}), size=1)
    assert {name: field.tolist() for name, field in thinned.fields.items()} == {"intensity": [252], "ring": [250]}
