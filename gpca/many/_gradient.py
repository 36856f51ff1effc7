"""`differentiable=True`: join fits that were found without autograd to the graph of their rows.

Autograd's own `eigh` would give NaN for a whole member wherever two variances are equal, as on a
regular grid, even if the loss reads neither of their components. So the derivative is written out.
With the covariance C = Vᵀ diag(λ) V,

    dλⱼ = vⱼ dC vⱼᵀ        dvⱼ = Σᵢ vᵢ (vᵢ dC vⱼᵀ) / (λⱼ - λᵢ)

over every other component i, those of variance 0 that a wide table leaves out included. A tied pair
is left out of the sum. See Magnus, "On differentiating eigenvalues and eigenvectors" (1985).

ZCA is a function f of the whole matrix, which has a derivative at a tie too: that pair's divided
difference is f'(λ) (Daleckii and Krein). `_maps.py` adds the term, from the result's `ties`.
"""

import math
from typing import Any

import torch

from gpca import _direct
from gpca._backends import Array, stacks
from gpca._decomposition import Request
from gpca._decomposition.columns import Columns
from gpca._inputs import aligned_shape
from gpca._result import Result
from gpca.many._members import Members

_TIE = 1e-10  # Variances that differ by less than this share of their size are equal.
_FOUND = "explained_variance", "components", "column_variances", "mean"


def with_graph(result: Result, members: Members, request: Request, sample_weight: Any) -> Result:
    """From a result that has all the components, one that has those asked for, and their graph."""
    home, k = members.home, int(request.n_components or result.components.shape[1])
    with home.scope():
        is_fitted = None if result.is_fitted.all() else home.from_host(result.is_fitted)

        def where_fitted(array: Array, other: float) -> Array:
            if is_fitted is None:
                return array
            return torch.where(is_fitted.reshape(-1, *[1] * (array.ndim - 1)), array, other)

        # Whatever a member with too few rows comes to, these two stop it on its way back.
        X, weights = where_fitted(members.whole(), 0.0), _weights(members, sample_weight)
        weights = None if weights is None else where_fitted(weights, 0.0)
        tracked = {"scale": result.scale}
        if isinstance(request.scale, str):
            options = {"full": False, "extremes": request.needs_extremes}
            summary = _direct.summarise(home, X, weights, result.epsilon, **options).summary
            tracked["scale"] = Columns(summary, request, home, has_rows=True).scale
        known = [where_fitted(getattr(result, name), 0.0) for name in _FOUND]
        rows = stacks.subtract(home.xp, X, known[-1][:, None, :])
        if weights is not None:
            rows = torch.where(weights[..., None] > 0, rows, 0.0)
            tracked["total_weight"], weights = weights.sum(-1), where_fitted(weights, 2.0)
        scale = None if request.scale is None else where_fitted(tracked["scale"], 1.0)
        *found, ties = _Fit.apply(rows, weights, scale, request.center, *known)
        tracked |= zip(_FOUND, found, strict=True)
        is_tied = _is_tied(known[0][:, :k])
        result = result._replace(
            **{name: where_fitted(array, math.nan) for name, array in tracked.items()},
            ties=torch.where(is_tied, ties[:, :k, :k], 0.0) if is_tied.any() else None,
        )
        return result.first(k)


def _is_apart(values: Array) -> Array:
    first, second = values[:, :, None], values[:, None, :]
    return (first - second).abs() > _TIE * (first + second)


def _is_tied(values: Array) -> Array:
    is_tied = ~_is_apart(values) & (values[:, :, None] > 0)
    is_tied.diagonal(0, 1, 2).zero_()
    return is_tied


def _weights(members: Members, given: Any) -> Array | None:
    if not getattr(given, "requires_grad", False):
        return members.read_weights(members.home, slice(0, members.count))
    rows = members.given_shape[:-1]
    weights = given.reshape(aligned_shape(tuple(given.shape), rows)).expand(rows)
    weights = members.arranged(weights[..., None]).reshape(members.count, members.n_rows)
    weights = weights.to(members.home.place, torch.float64)
    return torch.where(weights > 0, weights, 0.0)  # A row of weight 0 has no gradient.


class _Fit(torch.autograd.Function):  # type: ignore[misc]
    """What was `_FOUND`, as a function of the rows, their weights and the scale.

    The last result is zeros, whose derivative is vᵢ dC vⱼᵀ. The backward pass can itself be
    differentiated.
    """

    @staticmethod
    def forward(
        context: Any, rows: Array, weights: Array, scale: Array, center: bool, *known: Array
    ) -> tuple[Array, ...]:
        values, vectors, *others = (array.clone() for array in known)
        context.center = center
        context.set_materialize_grads(False)
        context.save_for_backward(rows, weights, scale, values, vectors)
        return values, vectors, *others, values.new_zeros(()).expand(*values.shape, values.shape[1])

    @staticmethod
    def backward(context: Any, *of_found: Array) -> tuple[Array, ...]:
        (rows, weights, scale, values, vectors), center = context.saved_tensors, context.center
        of_values, of_vectors, of_diagonal, of_mean, of_ties = of_found
        each = rows.new_ones(1, 1, rows.shape[1]) if weights is None else weights[:, None, :]
        total = each.sum(-1, keepdim=True)
        rows = rows - each / total @ rows if center else rows
        Z = rows if scale is None else rows / scale[:, None, :]

        # A row of `pulls` is the derivative of the loss by that row of Z, over its weight.
        of_scores = _of_scores(values, vectors, of_values, of_vectors, of_ties) / (total - 1)
        is_wide = vectors.shape[1] < vectors.shape[2]
        pulls = Z @ vectors.mT @ of_scores if is_wide else Z @ (vectors.mT @ of_scores)
        if of_diagonal is not None:
            pulls = pulls + Z * (2 * of_diagonal[:, None, :] / (total - 1))
        of_rows, of_weights, of_scale = pulls, None, None
        if context.needs_input_grad[1]:
            own = (pulls * Z).sum(-1)[:, None, :] / 2
            of_weights = (own - own @ each.mT / (total - 1))[:, 0]
        if scale is not None:
            of_rows, of_scale = pulls / scale[:, None, :], -(each @ (pulls * Z))[:, 0] / scale
        if center and of_mean is not None:
            of_rows = of_rows + (of_mean := of_mean[:, None, :] / total)
            of_weights = None if of_weights is None else of_weights + (of_mean @ rows.mT)[:, 0]
        of_rows = of_rows if weights is None else of_rows * each.mT
        return of_rows, of_weights, of_scale, *[None] * (1 + len(_FOUND))


def _of_scores(
    values: Array, vectors: Array, of_values: Array, of_vectors: Array, of_ties: Array
) -> Array:
    """S such that the loss changes by half the trace of V dC Sᵀ. Any derivative may be None."""
    if of_values is None:
        found = torch.zeros_like(vectors)
    else:  # That of a root at 0 is infinite.
        found = torch.where(values > 0, 2 * of_values, 0.0)[:, :, None] * vectors
    if of_ties is not None:
        found = found + (of_ties + of_ties.mT) @ vectors
    if of_vectors is None:
        return found
    turns, is_apart = of_vectors @ vectors.mT, _is_apart(values)
    gaps = torch.where(is_apart, values[:, :, None] - values[:, None, :], 1.0)
    found = found + torch.where(is_apart, (turns - turns.mT) / gaps, 0.0) @ vectors
    if vectors.shape[1] < vectors.shape[2]:
        is_real = values[:, :, None] > 0
        outward = (of_vectors - turns @ vectors) / torch.where(is_real, values[:, :, None], 1.0)
        found = found + torch.where(is_real, outward, 0.0)
    return found
