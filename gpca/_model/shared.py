"""What `Model` and `Models` both derive from a result: some figures, and other results."""

from typing import Any

from gpca._backends import HOST, Array, stacks
from gpca._inputs.arguments import check_not_negative, check_whiten
from gpca._model.advice import warn_of_whitening
from gpca._projection import whitening
from gpca._result import Layout, Result


def ratios(xp: Any, result: Result) -> Array:
    total = xp.sum(result.column_variances, axis=-1, keepdims=True)
    return result.explained_variance / xp.where(total > 0, total, 1.0)


def singular_values(xp: Any, result: Result) -> Array:
    roots = stacks.root(xp, result.explained_variance)
    return roots * stacks.with_axis(result.total_weight - 1) ** 0.5


def truncated(result: Result, count: int | None) -> Result:
    most = result.explained_variance.shape[-1]
    if count and count > most:
        raise ValueError(
            f"n_components={count} is more than this model has. Pass at most {most}, or fit again."
        )
    return result.first(count or most)


def whitened(
    result: Result, kind: Any, ridge: Any, power: Any, layout: Layout | None = None
) -> Result:
    result = result._replace(
        whiten=check_whiten(kind),
        whiten_ridge=check_not_negative("ridge", ridge),
        whiten_power=check_not_negative("power", power),
        whitens_thin=False,
    )
    on_host = result
    if layout and layout.engine != HOST:
        on_host = result._replace(
            explained_variance=layout.engine.to_host(result.explained_variance),
            whitening_rank=layout.engine.to_host(result.whitening_rank),
        )
    if not whitening.is_in_range(on_host):
        raise ValueError(
            f"With ridge={ridge:g} and power={power:g}, the scores' divisors are beyond the range "
            "of float64. Pass a ridge and a power of at most 1."
        )
    warn_of_whitening(result, layout)
    return result
