"""`differentiable=True`: join fits that were found without autograd to the graph of their rows.

Autograd's own `eigh` would give NaN for a whole member wherever two variances are equal, as on a
regular grid, even if the loss reads neither of their components. So the derivative is written out.
With Zᵀ Z = Vᵀ diag(λ) V and dC = d(Zᵀ Z),

    dλⱼ = vⱼ dC vⱼᵀ        dvⱼ = Σᵢ vᵢ (vᵢ dC vⱼᵀ) / (λⱼ - λᵢ)

over every other component i, those of variance 0 that a wide table leaves out included. A tied pair
is left out of the sum. See Magnus, "On differentiating eigenvalues and eigenvectors" (1985).

ZCA is a function f of the whole matrix, which has a derivative at a tie too: that pair's divided
difference is f'(λ) (Daleckii and Krein). `_maps.py` adds the term, from what `_ties` gives it.
"""

import math
from typing import Any

import torch

from gpca import _direct
from gpca._backends import Array, stacks
from gpca._decomposition import Request
from gpca._decomposition.whole import WholeOperator
from gpca._inputs import aligned_shape
from gpca._result import ARRAYS, Result
from gpca.many._members import Members

_TIE = 1e-10  # Variances that differ by less than this share of their size are equal.


def with_graph(result: Result, members: Members, request: Request, sample_weight: Any) -> Result:
    """From a result that has all the components, one that has those asked for, and their graph."""
    home, k = members.home, request.n_components
    with home.scope():
        is_fitted = None if result.is_fitted.all() else home.from_host(result.is_fitted)

        def where_fitted(array: Array, other: float) -> Array:
            if is_fitted is None:
                return array
            return torch.where(is_fitted.reshape(-1, *[1] * (array.ndim - 1)), array, other)

        # Whatever a member with too few rows comes to, these two stop it on its way back.
        X, weights = where_fitted(members.whole(), 0.0), _weights(members, sample_weight)
        weights = None if weights is None else where_fitted(weights, 0.0)
        options = {"full": False, "extremes": request.needs_extremes}
        whole = _direct.summarise(home, X, weights, result.epsilon, **options)
        operator = WholeOperator(whole, request)
        columns = operator.problem
        rows = operator.rows / stacks.with_axis(columns.divisor) ** 0.5
        known = where_fitted(result.explained_variance, 0.0), where_fitted(result.components, 0.0)
        variances, components = _Spectrum.apply(rows, *known)
        fields = components[:, :k], variances[:, :k], columns.mean, columns.scale, columns.diagonal
        result = result._replace(ties=_ties(rows, known[0][:, :k], known[1][:, :k]))
        tracked = dict(zip(ARRAYS, fields, strict=True))
        if weights is not None:
            tracked["total_weight"] = whole.summary.total_weight[:, 0]
        return result._replace(**{name: where_fitted(tracked[name], math.nan) for name in tracked})


def _is_apart(values: Array) -> Array:
    first, second = values[:, :, None], values[:, None, :]
    return (first - second).abs() > _TIE * (first + second)


def _ties(rows: Array, values: Array, vectors: Array) -> Array | None:
    """Zeros, (members, k, k), whose derivative is vᵢ dC vⱼᵀ for each tied pair, if there is any."""
    is_other = ~torch.eye(values.shape[1], dtype=torch.bool, device=values.device)
    if not (is_tied := ~_is_apart(values) & is_other & (values[:, :, None] > 0)).any():
        return None
    scores = rows @ vectors.mT
    coupling = torch.where(is_tied, scores.mT @ scores, 0.0)
    return coupling - coupling.detach()


def _weights(members: Members, given: Any) -> Array | None:
    if not getattr(given, "requires_grad", False):
        return members.read_weights(members.home, slice(0, members.count))
    rows = members.given_shape[:-1]
    weights = given.reshape(aligned_shape(tuple(given.shape), rows)).expand(rows)
    weights = members.arranged(weights[..., None]).reshape(members.count, members.n_rows)
    return weights.to(members.home.place, torch.float64)


class _Spectrum(torch.autograd.Function):  # type: ignore[misc]
    """The known λ and V, as functions of Z. The backward pass can itself be differentiated."""

    @staticmethod
    def forward(context: Any, rows: Array, values: Array, vectors: Array) -> tuple[Array, Array]:
        values, vectors = values.clone(), vectors.clone()
        context.set_materialize_grads(False)
        context.save_for_backward(rows, values, vectors)
        return values, vectors

    @staticmethod
    def backward(context: Any, of_values: Array, of_vectors: Array) -> tuple[Array, None, None]:
        rows, values, vectors = context.saved_tensors
        of_values = torch.zeros_like(values) if of_values is None else of_values
        of_values = torch.where(values > 0, of_values, 0.0)  # That of a root at 0 is infinite.
        scores = rows @ vectors.mT
        if of_vectors is None:
            return scores @ (2 * of_values[:, :, None] * vectors), None, None
        turns = of_vectors @ vectors.mT
        gaps = values[:, :, None] - values[:, None, :]
        is_apart = _is_apart(values)
        inner = torch.where(is_apart, (turns - turns.mT) / torch.where(is_apart, gaps, 1.0), 0.0)
        of_scores = (inner + 2 * torch.diag_embed(of_values)) @ vectors
        if vectors.shape[1] < vectors.shape[2]:
            is_real = values[:, :, None] > 0
            outward = (of_vectors - turns @ vectors) / torch.where(is_real, values[:, :, None], 1.0)
            of_scores = of_scores + torch.where(is_real, outward, 0.0)
        return scores @ of_scores, None, None
