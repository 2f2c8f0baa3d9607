"""The shipped LiDAR graph on real bags."""

from importlib.resources import files

import numpy as np
import scipy.spatial

import sensorline as sl

GRAPH = files("sensorline.graphs") / "lidar.yaml"


def test_a_street_keeps_what_stands_on_it_and_loses_the_road(data):
    bag = str(data / "bags/derived/swri_sqlite3")
    low, high = [404, -1250, -8], [454, -1200, 0]  # the cloud is in a map's frame
    out = sl.run(GRAPH, params={"bag": bag, "topic": "/pointcloud2", "min": low, "max": high}, placement="single")
    (obstacles,), (points,) = out["obstacles"], out["points"]
    assert obstacles.meta["frame"] == points.meta["frame"] == "near_field"
    assert {"intensity", "ring", "cluster"} <= set(points.value.fields)
    assert len(obstacles.value) >= 10

    source = {"uses": "bag", "with": {"path": bag, "topics": {"cloud": "/pointcloud2"}}}
    (raw,) = sl.run({"version": 1, "nodes": {"bag": source}, "outputs": {"raw": "bag"}}, placement="single")["raw"]
    xyz = raw.value.xyz[np.all((raw.value.xyz >= low) & (raw.value.xyz <= high), axis=1)]
    # A judge that fits no plane: a point's height over the lowest one in its square of 2 m.
    squares = np.unique(np.floor(xyz[:, :2] / 2), axis=0, return_inverse=True)[1]
    floor, top = np.full(squares.max() + 1, np.inf), np.full(squares.max() + 1, -np.inf)
    np.minimum.at(floor, squares, xyz[:, 2])
    np.maximum.at(top, squares, xyz[:, 2])
    kept = scipy.spatial.KDTree(points.value.xyz).query(xyz, distance_upper_bound=0.18)[0] < np.inf
    assert kept[xyz[:, 2] - floor[squares] > 0.5].mean() > 0.9
    assert kept[(top - floor)[squares] < 0.1].mean() < 0.05


def test_an_ouster_bag_gives_the_same_obstacles_in_every_placement(data):
    params = {"bag": str(data / "bags/mcap_other/pointcloudset_ouster_ros1.mcap"), "topic": "/os1_cloud_node/points"}
    single, apart = (sl.run(GRAPH, params=params, placement=placement) for placement in ("single", "per-node"))
    assert len(single["obstacles"]) == 2
    assert all(len(message.value) > 0 for message in single["obstacles"])
    for name in "obstacles", "points":
        assert [(m.stamp, m.value) for m in single[name]] == [(m.stamp, m.value) for m in apart[name]]
