"""For training scripts: a fitted model as a layer, and one summary of every rank's rows."""

import contextlib
from typing import Any, TypeVar

import numpy as np

try:
    import torch
    import torch.distributed as dist
except ModuleNotFoundError as error:
    raise ImportError(
        'gpca.torch needs PyTorch. Install the torch extra: pip install ".[torch]" in the gpca '
        "source folder."
    ) from error

from gpca import _legacy, many
from gpca._backends import HOST
from gpca._backends.torch import has_true_single, without_autocast
from gpca._inputs.axes import FeatureAxis, as_axes, axis_of_scores
from gpca._model import Model
from gpca._moments import Moments
from gpca._projection.scores import to_rows, to_scores
from gpca._projection.whitening import row_weights, score_weights
from gpca.many._members import order_of_axes
from gpca.many._models import Models

__all__ = ["Projection", "sum_across_ranks"]

AnyMoments = TypeVar("AnyMoments", Moments, many.Moments)

# What float32 input needs, from the least care to the most. The state holds one, as `precision`.
_ONE_PRODUCT, _SHIFTED, _DOUBLE = 0, 1, 2

_SMALL = 2**17  # Multiply-adds. So many take a few microseconds, even in float64.

_FAILURE = b"!"  # Starts a message that holds an error. A summary is a zip file, and starts "PK".


class Projection(torch.nn.Module):  # type: ignore[misc]
    """`model.transform` as a layer whose state is buffers, so that no optimiser changes it.

    The buffers start in float64. A large product is in float32 where `transform`'s would be, and so
    is as accurate whatever the matmul precision. After `.float()` it is never in float64. Autocast
    never applies. Scores have the dtype that `transform` gives, except that a layer cast to 16
    bits keeps 16-bit input at 16 bits. NaN spoils its row.

    Args:
        model: A fitted model that fills no gaps, or `gpca.many.Models`, which take the layout that
            was fitted.
        feature_axis: The axis that holds the features: `-1` for (B, T, D), `1` for (B, C, H, W),
            or a tuple of axes. The default is the one axis that was fitted, if the input has more
            than two and that one has the model's width. Otherwise it is the last.

    Examples:
        >>> import gpca, torch
        >>> layer = gpca.torch.Projection(gpca.fit([[1, 1], [2, 3], [3, 2], [4, 4]], 1))
        >>> layer(torch.tensor([[4.0, 4.0]]))
        tensor([[2.1213]])
        >>> layer.inverse(torch.tensor([[0.0]]))
        tensor([[2.5000, 2.5000]])
    """

    per_axis: tuple[int, ...] | None = None  # That of `Models`. A `Model` has none.
    _fitted_axis: int | None = None
    # That of the last input, if its features were on the last axis. Its scores may suit either.
    _ndim_on_last = 0
    _precision = _DOUBLE  # The buffer's value when the layer was built or loaded.

    def __init__(self, model: Model | Models, *, feature_axis: FeatureAxis = None) -> None:
        super().__init__()
        if not isinstance(model, Model | Models):
            raise TypeError(
                "Projection takes a Model from gpca.fit or Models from gpca.many.fit, not "
                f"{type(model).__name__}."
            )
        axes = (-1,) if feature_axis is None else as_axes(feature_axis)
        self.feature_axis = axes[0] if len(axes) == 1 else axes
        if isinstance(model, Model):
            result, shape = model._result, tuple[int, ...]()
            self._fitted_axis = result.feature_axis if feature_axis is None else None
            if result.gaps:
                raise ValueError(
                    f"This model fills gaps, by missing={result.gaps.rule!r}, and a layer can't. "
                    "Build the layer from a fit of model.impute(X), and give it complete rows."
                )
        elif self.feature_axis == -1:
            result, shape, self.per_axis = model._on(HOST), model.shape, model._layout.per_axis
        else:
            raise ValueError("Models have their features on the last axis. Leave feature_axis out.")
        # A member that has no fit keeps its NaN in the mean alone, from where no gradient gets it.
        mean = result.mean.reshape(*shape, model.n_features)
        weight, inverse_weight, rotation = (
            np.nan_to_num(matrix).reshape(*shape, model.n_components, model.n_features)
            for matrix in (score_weights(np, result), row_weights(np, result), result.components)
        )
        # The shift is the mean to 24 bits, which `.float()` keeps. The rest of it is in the bias.
        fractions, exponents = np.frexp(mean)
        shift = np.ldexp(fractions.astype(np.float32).astype(np.float64), exponents)
        forward = to_scores(result, weight.reshape(result.components.shape))
        self._precision = _ONE_PRODUCT if forward.shift is None else _SHIFTED
        if forward.needs_double or to_rows(result).needs_double:
            self._precision = _DOUBLE
        buffers = {
            "shift": shift,
            "weight": weight,
            "bias": (weight @ (shift - mean)[..., None])[..., 0],
            "rotation": rotation if result.whiten == "zca" else None,
            "inverse_weight": inverse_weight,
            "inverse_bias": mean,
            "precision": np.float64(self._precision),
        }
        for name, array in buffers.items():
            self.register_buffer(name, None if array is None else torch.tensor(array))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """The scores of `x`, along the axis that held its features."""
        buffers = self._buffers  # As attributes, they take as long to get as a small product.
        shift, weight, bias = buffers["shift"], buffers["weight"], buffers["bias"]
        axis = self._axis_of(x, weight.shape[-1])
        if self._fitted_axis is not None and (ndim := x.ndim * (axis == -1)) != self._ndim_on_last:
            self._ndim_on_last = ndim
        if axis == -1 and self._is_small(x, weight):  # Autocast leaves float64 alone.
            return torch.nn.functional.linear(x.double() - shift, weight, bias).float()
        rows = self._rows_of(x, axis, weight.shape[-1], "features")
        dtype = rows.dtype
        with without_autocast(x.device.type):
            if self.per_axis:
                rows = rows - shift.to(dtype).unsqueeze(-2)
                scores = rows @ weight.to(dtype).mT + bias.to(dtype).unsqueeze(-2)
            elif self._care() == _ONE_PRODUCT and weight.itemsize >= 4:
                bias = torch.addmv(bias, weight, shift, alpha=-1)
                scores = torch.nn.functional.linear(rows, weight.to(dtype), bias.to(dtype))
            else:
                rows = rows - shift.to(dtype)
                scores = torch.nn.functional.linear(rows, weight.to(dtype), bias.to(dtype))
            if (rotation := buffers["rotation"]) is not None:
                scores = scores @ rotation.to(dtype)
        return self._result_for(x, axis, scores)

    def inverse(self, scores: torch.Tensor) -> torch.Tensor:
        """`model.inverse_transform`: the rows that have these scores, along the same axis.

        Raises:
            RuntimeError: The layer's state was saved with no inverse, and is not that of the model
                that the layer was built from.
        """
        if self.inverse_weight is None:
            raise RuntimeError(
                "This layer has no inverse: its state was saved without one, and has too little "
                "to undo the scaling. Build it again from its model, with Projection(model)."
            )
        k, d = self.weight.shape[-2:]
        axis = self._axis_of(scores, width := k if self.rotation is None else d)
        if scores.shape[-1] == width and scores.ndim == self._ndim_on_last:
            axis = -1
        axis = axis_of_scores(axis, scores)
        rows = self._rows_of(scores, axis, width, "scores")
        with without_autocast(scores.device.type):
            if self.rotation is not None:
                rows = rows @ self.rotation.to(rows.dtype).mT
            bias = self.inverse_bias.unsqueeze(-2) if self.per_axis else self.inverse_bias
            rows = (rows @ self.inverse_weight.to(rows.dtype)).add_(bias.to(rows.dtype))
        return self._result_for(scores, axis, rows)

    def extra_repr(self) -> str:
        k, d = self.weight.shape[-2:]
        layout = (
            f"per_axis={self.per_axis}" if self.per_axis else f"feature_axis={self.feature_axis}"
        )
        return f"n_features={d}, n_components={k}, {layout}"

    def _is_small(self, x: torch.Tensor, weight: torch.Tensor) -> bool:
        """Whether it is plain float32 input, whose product is quicker than casting the buffers."""
        is_plain = x.is_cpu and x.dtype == torch.float32 and weight.dtype == torch.float64
        if not is_plain or self._buffers["rotation"] is not None or self.per_axis:
            return False
        k, d = weight.shape
        return not torch.compiler.is_compiling() and x.shape[-1] == d and x.numel() * k <= _SMALL

    def _care(self) -> int:
        """The `precision`, unless reading it would wait for a GPU, break a graph or fail vmap."""
        saved = self._buffers["precision"]
        if saved.is_cpu and not torch.compiler.is_compiling():
            with contextlib.suppress(RuntimeError):
                return int(saved.item())
        return self._precision

    def _axis_of(self, x: torch.Tensor, width: int) -> Any:
        axis = self._fitted_axis
        is_like_fit = axis is not None and x.ndim > max(2, axis, -axis - 1)
        return axis if is_like_fit and x.shape[axis] == width else self.feature_axis

    def _rows_of(self, x: torch.Tensor, axis: Any, width: int, what: str) -> torch.Tensor:
        """`x` in the dtype of the products, with any members' axes first and its features last."""
        if isinstance(axis, tuple):
            rows = x.movedim(axis, tuple(range(-len(axis), 0))).flatten(-len(axis))
        else:
            rows = x if axis == -1 else x.movedim(axis, -1)
        if rows.shape[-1] != width:
            raise ValueError(
                f"The input has {rows.shape[-1]} {what} on axis {axis}, but the model "
                f"has {width}. Pass the same {what}, and check feature_axis."
            )
        if x.is_complex():
            raise TypeError("The input holds complex numbers. Pass real ones.")
        if self.per_axis:
            rows, shape = rows.permute(self._order(x)), tuple(self.weight.shape[:-2])
            if tuple(rows.shape[: len(shape)]) != shape:
                raise ValueError(
                    f"The input has members of shape {tuple(rows.shape[: len(shape)])} along "
                    f"per_axis={self.per_axis}, but the models have {shape}. Pass the layout that "
                    "was fitted."
                )
            rows = rows.unsqueeze(-2).flatten(len(shape), -2)
        is_double = x.dtype == torch.float64
        if not is_double and self._buffers["weight"].dtype == torch.float64:
            is_enough = x.is_floating_point() and self._care() != _DOUBLE
            is_double = not (is_enough and has_true_single(x.device.type))
        return _cast(rows, torch.float64 if is_double else torch.float32)

    def _result_for(self, x: torch.Tensor, axis: Any, rows: torch.Tensor) -> torch.Tensor:
        """The rows in the layout of `x`, and in the dtype that is due for it."""
        own = self._buffers["weight"].dtype
        given = x.dtype if x.is_floating_point() else own
        if self.per_axis:
            order = self._order(x)
            rows = rows.reshape(*x.permute(order).shape[:-1], rows.shape[-1])
            rows = rows.movedim(tuple(range(x.ndim)), order)
        rows = _cast(rows, torch.float32 if given.itemsize < 4 <= own.itemsize else given)
        axis = min(each % x.ndim for each in axis) if isinstance(axis, tuple) else axis
        return rows if axis == -1 else rows.movedim(-1, axis)

    def _order(self, x: torch.Tensor) -> tuple[int, ...]:
        return order_of_axes(tuple(x.shape), self.per_axis)[0]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _legacy.add_missing_buffers(self, _DOUBLE)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        _legacy.match_buffers(self, state, prefix, _DOUBLE)
        if (saved := state.get(prefix + "precision")) is not None and not saved.is_meta:
            self._precision = round(float(saved))
        super()._load_from_state_dict(state, prefix, *args)


def _cast(x: torch.Tensor, dtype: Any) -> torch.Tensor:
    return x if x.dtype == dtype else x.to(dtype)  # Even a `to` that changes nothing takes time.


def sum_across_ranks(moments: AnyMoments, group: Any = None) -> AnyMoments:
    """The summary of every rank's rows, the same to the last bit on each of them.

    This is a collective: every rank of the group must call it, even one that has no rows. Only
    summaries are sent, and nothing is pickled. With NCCL they go through the group's device, or
    else the current one, so call `torch.cuda.set_device` first.

    Args:
        moments: This rank's `gpca.Moments` or `gpca.many.Moments`. It is not changed.
        group: A `torch.distributed` process group. `None` is the default group.

    Returns:
        New `Moments` with the same `device` argument, as `Moments.load` would give them.

    Raises:
        ValueError: On every rank, if any rank's summary can't be sent or added.
    """
    rank, size = dist.get_rank(group), dist.get_world_size(group)
    if rank < 0:
        raise ValueError("This rank is not in the group. Call sum_across_ranks only on its ranks.")
    kind: Any = many.Moments if isinstance(moments, many.Moments) else Moments
    link, message, reach = _Link(group), _message_of(moments, rank), 1
    # A binary tree: each rank holds two summaries at most, and there are log2(size) rounds.
    while reach < size and not rank & reach:
        if rank + reach < size:
            message = _merged(kind, message, link.receive(dist.recv, rank + reach), rank + reach)
        reach *= 2
    if rank:
        link.send(dist.send, message, group_dst=rank - reach)
        message = link.receive(dist.broadcast, 0)
    else:
        link.send(dist.broadcast, message, group_src=0)
    if message.startswith(_FAILURE):
        raise ValueError(message.removeprefix(_FAILURE).decode())
    return moments.from_bytes(message, moments._stream.device)


# An error travels as a message, since a rank that raised would leave the others waiting.


def _message_of(moments: object, rank: int) -> bytes:
    if not isinstance(moments, Moments | many.Moments):
        return _failure(
            f"Rank {rank} passed a {type(moments).__name__} to sum_across_ranks. Pass Moments on "
            "every rank, empty if it has no rows."
        )
    try:
        return moments.to_bytes()
    except Exception as error:
        return _failure(f"Rank {rank} can't send its summary. {type(error).__name__}: {error}")


def _merged(kind: Any, mine: bytes, theirs: bytes, sender: int) -> bytes:
    for message in (mine, theirs):
        if message.startswith(_FAILURE):
            return message
    try:
        return bytes((kind.from_bytes(mine) + kind.from_bytes(theirs)).to_bytes())
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        return _failure(f"The summary that rank {sender} sent can't be added. {cause}")


def _failure(text: str) -> bytes:
    return _FAILURE + text.encode(errors="replace")


class _Link:
    """Messages of any length, over torch's operations on tensors of a known one."""

    def __init__(self, group: Any) -> None:
        self._group = group or dist.group.WORLD
        kinds = [pair.partition(":")[0] for pair in dist.get_backend_config(group).split(",")]
        # A device with no index is the current one of its kind.
        self._device = "cpu" if "cpu" in kinds else self._group.bound_device_id or kinds[0]

    def send(self, operation: Any, message: bytes, **peer: int) -> None:
        length = torch.tensor([len(message)], device=self._device)
        content = torch.frombuffer(bytearray(message), dtype=torch.uint8).to(self._device)
        for tensor in (length, content):
            operation(tensor, group=self._group, **peer)

    def receive(self, operation: Any, sender: int) -> bytes:
        length = torch.zeros(1, dtype=torch.int64, device=self._device)
        operation(length, group=self._group, group_src=sender)
        content = torch.empty(int(length), dtype=torch.uint8, device=self._device)
        operation(content, group=self._group, group_src=sender)
        return bytes(content.cpu().numpy())
