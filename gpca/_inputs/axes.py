"""`feature_axis`: which axes of an array hold the features, and where a result has its own."""

import numbers
from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace

from gpca._warnings import brief

FeatureAxis: TypeAlias = int | tuple[int, ...] | None


def as_axes(feature_axis: Any) -> tuple[int, ...]:
    axes = feature_axis if isinstance(feature_axis, tuple) and feature_axis else (feature_axis,)
    if any(isinstance(axis, bool) or not isinstance(axis, numbers.Integral) for axis in axes):
        raise TypeError(
            f"feature_axis={brief(feature_axis)} is not an axis. Pass an integer or a tuple."
        )
    return tuple(map(int, axes))


def check_feature_axes(shape: tuple[int, ...], feature_axis: FeatureAxis) -> tuple[int, ...]:
    """The axes of the features, counted from 0, in the order in which they are flattened."""
    ndim = len(shape)
    if ndim < 2:
        raise ValueError(
            f"X has {ndim} dimension(s), shape {shape}, and needs 2: rows by columns. Use "
            "X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row."
        )
    if feature_axis is None:
        if ndim == 2:
            return (1,)
        raise ValueError(
            f"X has {ndim} dimensions, shape {shape}. For one PCA of all its rows, say which axis "
            "holds the features: feature_axis=-1 for (B, T, D), or feature_axis=1 for "
            f"(B, C, H, W). For one row per image, pass feature_axis={tuple(range(1, ndim))}. For "
            "several PCAs, such as one for each head or patch, use gpca.many."
        )
    given = as_axes(feature_axis)
    if not all(-ndim <= axis < ndim for axis in given):
        raise ValueError(
            f"feature_axis={feature_axis} is out of range for shape {shape}. "
            f"Pass an axis from {-ndim} to {ndim - 1}."
        )
    axes = tuple(axis % ndim for axis in given)
    if not len(set(axes)) == len(axes) < ndim:
        raise ValueError(
            f"feature_axis={feature_axis} doesn't suit shape {shape}. Pass distinct axes, and "
            "leave at least one for the rows."
        )
    return axes


def is_last_axis(feature_axis: Any, ndim: int) -> bool:
    """Whether the features are plainly on the last of these axes, so that no check is needed."""
    if feature_axis is None:
        return ndim == 2
    return ndim >= 2 and type(feature_axis) is int and feature_axis == -1


def axis_of_result(feature_axis: FeatureAxis, ndim: int) -> int:
    """The axis that takes the features' place, in a result that has `ndim` of them."""
    if feature_axis is None:
        return -1
    if max(axes := as_axes(feature_axis)) < 0:
        return min(axes) + len(axes) - 1
    return min(axis + (ndim + len(axes) - 1) * (axis < 0) for axis in axes)


def axis_of_scores(feature_axis: FeatureAxis, scores: Any) -> FeatureAxis:
    """The `feature_axis` of the scores, given that of their rows."""
    if not isinstance(feature_axis, tuple):
        return feature_axis
    return axis_of_result(feature_axis, getattr(scores, "ndim", 2))


def with_axes_of(data: Any, result: Any, feature_axis: FeatureAxis) -> Any:
    """A result that has a number for each feature, with the several axes that those came from."""
    if not isinstance(feature_axis, tuple) or len(feature_axis) < 2:
        return result
    shape = tuple(data.shape if hasattr(data, "shape") else np.shape(data))
    axes, xp = check_feature_axes(shape, feature_axis), array_namespace(result)
    order = [axis for axis in range(len(shape)) if axis not in axes]
    order[min(axes) : min(axes)] = axes
    result = xp.reshape(result, tuple(shape[axis] for axis in order))
    return xp.permute_dims(result, tuple(map(order.index, range(len(shape)))))
