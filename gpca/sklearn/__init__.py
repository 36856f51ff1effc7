"""scikit-learn's `PCA`, `IncrementalPCA` and `TruncatedSVD`, computed by gpca.

Changing the import is enough.
"""

import copy
import dataclasses
import functools
from typing import Any, ClassVar, Self

import numpy as np

try:
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.metadata_routing import UNUSED
    from sklearn.utils.validation import check_is_fitted

    from gpca.sklearn._arrays import as_features, as_scores, device_after, mapped, own_remedy
except ImportError as error:
    raise ImportError(
        "gpca.sklearn needs scikit-learn 1.6 or later. In gpca's source folder, run: "
        'pip install ".[sklearn]"'
    ) from error

from gpca import _legacy
from gpca._backends import Device, HostArray, guarded, sparse
from gpca._decomposition.count import Count, check_count, check_count_fits
from gpca._fit import exact_components
from gpca._fit import fit as _fit
from gpca._inputs.arguments import check_choice, check_flag
from gpca._model import Model, model_of
from gpca._model.derived import column_variances
from gpca._moments import Moments
from gpca._projection.whitening import is_thin
from gpca._warnings import DataWarning, warn
from gpca.sklearn._density import Density, leftover_by_subtraction, leftover_measured, mean_of
from gpca.sklearn._truncated import TruncatedSVD

__all__ = ["PCA", "IncrementalPCA", "TruncatedSVD"]

_EXACT_SOLVERS = ("full", "covariance_eigh", "arpack")
_SVD_SOLVERS = ("auto", *_EXACT_SOLVERS, "randomized")
_SMALL_WIDTH = 4096  # Up to here a covariance is worth keeping however few rows there are.


class _Result:
    """What the estimators keep of a fit. Pickles record the subclasses' paths and fields."""

    model: Model
    _whitened: Model | None = None
    _has_warned = False

    def model_for(self, whiten: bool) -> Model:
        """The model that transforms. scikit-learn lets `whiten` be changed after the fit."""
        if not whiten:
            return self.model
        if self._whitened is None:
            result = self.model._result
            if (thin := np.flatnonzero(is_thin(result))).size and not self._has_warned:
                _warn_of_thin(thin.size, int(thin[0]))
            variances = np.where(is_thin(result), 0, result.explained_variance)
            self._whitened = model_of(result._replace(explained_variance=variances)).whitened()
            self._has_warned = True
        return self._whitened

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_whitened": None}  # It would double the size of a pickle.

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(_legacy.estimator_fields(fields))


def _warn_of_thin(count: int, first: int) -> None:
    warn(
        f"{count} component(s), after the first {first}, vary by less than the data's precision. "
        f"Whitening would turn noise into huge scores, so theirs are 0. Pass n_components={first} "
        "to leave them out. If the columns are only in different units, pass scale='standard'.",
        DataWarning,
    )


@dataclasses.dataclass
class _Fit(_Result):
    """A finished fit."""

    model: Model
    count: int  # The model's own, or 0, which a model can't have.
    leftover: float  # The variance outside the first `count` components.


@dataclasses.dataclass
class _Stream(_Result):
    """A fit that more rows can join. It is decomposed when a result is first read."""

    moments: Moments
    n_components: Count
    scale: Any

    @functools.cached_property
    def model(self) -> Model:  # type: ignore[override]
        needed = max(2, self.n_components if isinstance(self.n_components, int) else 0)
        if (seen := self.moments.n_samples) < needed:
            raise NotFittedError(
                f"This IncrementalPCA has seen {seen} row(s) and needs {needed}. Pass more to "
                "partial_fit."
            )
        return _fit(self.moments, self.n_components, scale=self.scale)

    @property
    def count(self) -> int:
        return self.model.n_components

    @functools.cached_property
    def leftover(self) -> float:
        if (leftover := leftover_by_subtraction(self.model, self.count)) is not None:
            return leftover
        return float(_fit(self.moments, scale=self.scale).explained_variance[self.count :].sum())


def _per_component(name: str) -> Any:
    return property(
        lambda self: getattr(self._fitted().model, name)[: self.n_components_],
        doc=f"`Model.{name}`.",
    )


class _Base(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """The fitted attributes are read-only, since `transform` would not see a change to them."""

    _result: _Fit | _Stream

    components_ = _per_component("components")
    explained_variance_ = _per_component("explained_variance")
    explained_variance_ratio_ = _per_component("explained_variance_ratio")
    singular_values_ = _per_component("singular_values")

    @property
    def model_(self) -> Model:
        """The `gpca.Model` that transforms. A component too thin to whiten is null in it."""
        return self._fitted().model_for(check_flag("whiten", self.whiten))

    @property
    def mean_(self) -> HostArray:
        """The mean of each column, (d,)."""
        return self._fitted().model.mean

    @property
    def scale_(self) -> HostArray:
        """What each centred column is divided by, (d,); ones with `scale=None`."""
        return self._fitted().model.scale

    @property
    def n_components_(self) -> int:
        """How many components were kept."""
        return self._fitted().count

    @property
    def noise_variance_(self) -> float:
        """The mean of the min(n, d) - k variances left out, or 0 if there are none."""
        fitted = self._fitted()
        omitted = min(fitted.model.n_samples, fitted.model.n_features) - fitted.count
        return fitted.leftover / max(1, omitted)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    @guarded
    def transform(self, X: Any) -> Any:
        """The scores, (n, k): a NumPy array, or for a tensor or a CuPy array one of its kind."""
        model = self.model_
        scores = mapped(model.transform, as_features(X, self), model.n_components, self._device)
        return scores[:, : self.n_components_]

    @guarded
    def inverse_transform(self, X: Any) -> Any:
        """The rows, (n, d), that have the scores `X` and lie in the span of the components."""
        model, X = self.model_, as_scores(X, self, self.n_components_)
        return mapped(model.inverse_transform, X, model.n_features, self._device)

    def get_covariance(self) -> HostArray:
        """The covariance of probabilistic PCA, (d, d), in the units of X."""
        return self._density().covariance()

    def get_precision(self) -> HostArray:
        """The inverse of `get_covariance()`. If that is singular, it raises `LinAlgError`."""
        return self._density().precision()

    @guarded
    def score_samples(self, X: Any) -> Any:
        """The log-density of each row, (n,), under the normal law of `get_covariance()`.

        If that is singular, every one is -∞, with a `RuntimeWarning`.
        """
        return self._density().logarithm(as_features(X, self), self._device)

    @guarded
    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples(X)`."""
        return mean_of(self.score_samples(X))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_result")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _fitted(self) -> _Fit | _Stream:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)  # For its error. It is slow.
        return self._result

    @property
    def _device(self) -> Device:
        return device_after(self._fitted().model, self.device)

    def _density(self) -> Density:
        return Density(self._fitted().model, count=self.n_components_, noise=self.noise_variance_)

    def _afresh(self, X: Any, least_rows: int) -> Any:
        """Forget the last fit, so that a failed one can't leave old components under X's names."""
        self.__dict__.pop("_result", None)
        check_flag("whiten", self.whiten)
        return as_features(X, self, reset=True, least_rows=least_rows)

    def _fit_whole(self, X: Any, n_components: Count) -> _Fit:
        none = np.issubdtype(type(n_components), np.integer) and n_components == 0
        with own_remedy():
            model = _fit(X, 1 if none else n_components, scale=self.scale, device=self.device)
        count = 0 if none else model.n_components
        if (leftover := leftover_by_subtraction(model, count)) is None:
            leftover = leftover_measured(model, count, X, device_after(model, self.device))
        return _Fit(model, count, leftover)

    def _keep(self, result: _Fit | _Stream) -> Self:
        result.model_for(self.whiten)  # Any error or warning belongs to the call of `fit`.
        self._result = result
        return self


class PCA(_Base):
    """`sklearn.decomposition.PCA`, with every variance within 1e-5, relative, of the exact one.

    Args:
        n_components: A count; a fraction of the variance to exceed; `None` for min(n, d);
            `"mle"` or `"gavish-donoho"`.
        whiten: Give the scores unit variance. A component whose deviation is below the data's
            precision gives 0, with a `DataWarning`.
        device: Where the arithmetic runs. See `gpca.select_backend`.
        scale: Divide the columns by their spread first, as in `gpca.fit`.
        copy: No effect: X is never written to.
        svd_solver: `"full"`, `"covariance_eigh"` and `"arpack"` all ask for components that are
            exact to working precision. With the others, a component may be off by about 3e-3.
        tol: No effect, and nor have `iterated_power`, `n_oversamples`,
            `power_iteration_normalizer` and `random_state`: they tune approximations.

    Examples:
        >>> from gpca.sklearn import PCA
        >>> PCA(1).fit([[1, 1], [2, 3], [3, 2], [4, 4]]).explained_variance_ratio_.round(3)
        array([0.9])
    """

    def __init__(
        self,
        n_components: Count = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        device: Device = None,
        scale: Any = None,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.device = device
        self.scale = scale

    @property
    def n_samples_(self) -> int:
        """How many rows were fitted."""
        return self._fitted().model.n_samples

    @guarded
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the rows of X, (n, d). `y` is ignored."""
        check_choice("svd_solver", self.svd_solver, _SVD_SOLVERS)
        with exact_components(self.svd_solver in _EXACT_SOLVERS):
            return self._keep(self._fit_whole(self._afresh(X, least_rows=2), self.n_components))


class IncrementalPCA(_Base):
    """`sklearn.decomposition.IncrementalPCA`, with the result of `PCA` on all the rows seen.

    It keeps a d × d covariance, and decomposes it only when a result is read.

    Args:
        n_components: As in `PCA`, and so are `whiten`, `device` and `scale`.
        copy: No effect: X is never written to.
        batch_size: No effect: the result doesn't depend on the batching.

    Examples:
        >>> from gpca.sklearn import IncrementalPCA
        >>> pca = IncrementalPCA(1).partial_fit([[1, 1]]).partial_fit([[2, 3], [3, 2], [4, 4]])
        >>> pca.explained_variance_ratio_.round(3)
        array([0.9])
    """

    # Keeps scikit-learn from taking `check_input` for metadata to route.
    __metadata_request__partial_fit: ClassVar = {"check_input": UNUSED}

    def __init__(
        self,
        n_components: Count = None,
        *,
        whiten: bool = False,
        copy: bool = True,
        batch_size: int | None = None,
        device: Device = None,
        scale: Any = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.copy = copy
        self.batch_size = batch_size
        self.device = device
        self.scale = scale

    @property
    def n_samples_seen_(self) -> int:
        """How many rows have been passed since the last `fit` began."""
        fitted = self._fitted()
        return (fitted.moments if isinstance(fitted, _Stream) else fitted.model).n_samples

    @property
    def var_(self) -> HostArray:
        """The variance of each column, (d,), with divisor n and before any scaling."""
        model = self._fitted().model
        return column_variances(model) * model.scale**2 * (1 - 1 / model.n_samples)

    @guarded
    def fit(self, X: Any, y: Any = None) -> Self:
        """Forget any earlier rows, and fit those of X, (n, d). `y` is ignored."""
        X = self._afresh(X, least_rows=2)
        (n, d), count = X.shape, check_count(self.n_components)
        check_count_fits(count, n, d)
        self.batch_size_ = self.batch_size or 5 * d
        if d > max(_SMALL_WIDTH, X.nnz / d if sparse.is_sparse(X) else n):
            return self._keep(self._fit_whole(X, count))  # The covariance would outweigh the data.
        with own_remedy(whole=X):
            return self._keep(self._extended(self._no_moments(d), X))

    @guarded
    def partial_fit(self, X: Any, y: Any = None, check_input: bool = True) -> Self:
        """Add a batch of any size. A refused batch changes nothing. It is always checked."""
        earlier = getattr(self, "_result", None)
        if isinstance(earlier, _Fit):
            raise ValueError(
                "partial_fit can't follow this fit, whose data was too wide to keep a covariance "
                "of. Pass all the rows to fit, or pass every batch to partial_fit."
            )
        X = as_features(X, self, least_rows=0) if earlier else self._afresh(X, least_rows=0)
        moments = copy.copy(earlier.moments) if earlier else self._no_moments(X.shape[1])
        if moments._stream.device is None and self.device is not None:  # A pickle holds no device.
            moments = self._no_moments(X.shape[1]) + moments
        with own_remedy():
            self._result = self._extended(moments, X)
        return self

    def _no_moments(self, width: int) -> Moments:
        if self.scale is not None:  # Refuse a bad scale now, not when a result is read.
            names = getattr(self, "feature_names_in_", None)
            _fit(np.eye(2, width), 1, scale=self.scale, feature_names=names)
        return Moments(self.device, extremes=isinstance(self.scale, str) and self.scale == "minmax")

    def _extended(self, moments: Moments, X: Any) -> _Stream:
        count = check_count(self.n_components)
        check_count_fits(count, None, X.shape[1])
        return _Stream(moments.update(X), n_components=count, scale=self.scale)
