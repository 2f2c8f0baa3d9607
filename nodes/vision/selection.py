"""Chosen rows of a result, written straight into output memory."""

import sensorline as sl


def select(array: sl.Array, rows: sl.Array, ctx: sl.Context) -> sl.Array:
    """`array[rows]` in memory that consumers read in place. Every row must exist."""
    out = ctx.empty((*rows.shape, *array.shape[1:]), array.dtype)
    if out.size:
        array.take(rows, 0, out, "clip")  # the default mode goes through a buffer
    return out
