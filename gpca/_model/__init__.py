"""`Model`: an immutable fit, and its public methods.

It wraps a `Result`, as `Models` does.

    advice.py      the warnings about a result
    shared.py      what both classes derive from one
    describe.py    a model's printed table
    derived.py     what the rest of gpca may know of a model
"""

import dataclasses
import functools
from typing import Any, NoReturn, Protocol, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from gpca import _storage
from gpca._backends import Device, HostArray, guarded
from gpca._backends.tracing import untraced
from gpca._decomposition.count import Count, apply_rule, check_count, check_count_fits
from gpca._gaps import Filler, Imputer, expectation_under, least_squares_under
from gpca._inputs import FeatureAxis, Names, axis_of_scores, match_names
from gpca._inputs.arguments import check_flag
from gpca._inputs.labelled import named_axis
from gpca._model import describe, shared
from gpca._model.derived import (
    has_every_variance,
    row_map,
    score_map,
    score_weights,
    total_weight,
)
from gpca._projection.row_map import RowMap
from gpca._projection.scores import to_rows
from gpca._result import ARRAYS, Result, Whiten
from gpca._storage import results


class _Tensor(Protocol):
    def requires_grad_(self) -> Any: ...


Tensor = TypeVar("Tensor", bound=_Tensor)
Floats = NDArray[np.floating[Any]]


@dataclasses.dataclass(frozen=True)
class Info:
    """What really ran, as `model.info` gives it.

    Attributes:
        backend: The array library.
        device: Where the arithmetic ran.
        solver: `"covariance"`, `"gram"` or `"krylov"`.
        passes: How many times the data was read.
        error: An estimate, normally high, of the largest relative error of a variance.
    """

    backend: str
    device: str
    solver: str
    passes: int
    error: float


class Model(_storage.Saved):
    """A fitted PCA of d features, with k components. It comes from `gpca.fit` or `gpca.load`.

    A model is immutable: `truncate`, `whitened` and `align` return new ones. Its arrays are
    read-only NumPy float64, wherever it was fitted.

    Examples:
        >>> import gpca
        >>> model = gpca.fit([[1, 1], [2, 3], [3, 2], [4, 4]])
        >>> model.explained_variance.round(3)
        array([3.   , 0.333])
        >>> model.truncate(1).components.round(3)
        array([[0.707, 0.707]])
    """

    _result: Result

    def __init__(self) -> None:
        raise TypeError("A Model comes from gpca.fit or gpca.load.")

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("A Model is immutable. Use truncate or align, or fit again.")

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)

    @property
    def components(self) -> HostArray:
        """The components, as orthonormal rows of shape (k, d). Whitening never changes them."""
        return _view(self._result.components)

    @property
    def explained_variance(self) -> HostArray:
        """The variance along each component, (k,), largest first. A null one has exactly 0."""
        return _view(self._result.explained_variance)

    @property
    def explained_variance_ratio(self) -> HostArray:
        """Each component's share of the total variance, (k,). It is 0 if nothing varies."""
        return _view(shared.ratios(np, self._result))

    @property
    def singular_values(self) -> HostArray:
        """The largest singular values of the centred and scaled data, (k,)."""
        return _view(shared.singular_values(np, self._result))

    @property
    def total_variance(self) -> float:
        """The sum of the scaled columns' variances, whatever k is."""
        return float(self._result.column_variances.sum())

    @property
    def loadings(self) -> HostArray:
        """The components times their standard deviations, (d, k)."""
        return _view(self.components.T * np.sqrt(self.explained_variance))

    @property
    def mean(self) -> HostArray:
        """What is subtracted from each column, (d,). It is all zeros with `center=False`."""
        return _view(self._result.mean)

    @property
    def scale(self) -> HostArray:
        """What each column is then divided by, (d,). It is all ones with `scale=None`."""
        return _view(self._result.scale)

    @property
    def n_components(self) -> int:
        """The number of components, k."""
        return len(self.components)

    @property
    def n_features(self) -> int:
        """The number of features, d."""
        return len(self.mean)

    @property
    def n_samples(self) -> int:
        """The number of rows that took part in the fit."""
        return int(self._result.n_samples)

    @property
    def feature_names(self) -> Names | None:
        """A dataframe's column names or those that `fit` was given, and otherwise None."""
        return self._result.feature_names

    @property
    def whiten(self) -> Whiten:
        """How the scores are whitened: `False`, `True` or `"zca"`."""
        return self._result.whiten

    @property
    def whiten_ridge(self) -> float:
        """The `ridge` that was given to `whitened`, and otherwise 0."""
        return self._result.whiten_ridge

    @property
    def whiten_power(self) -> float:
        """The `power` that was given to `whitened`, and otherwise 1."""
        return self._result.whiten_power

    @property
    def info(self) -> Info:
        """What really ran: `backend`, `device`, `solver`, `passes` and `error`."""
        result = self._result
        return Info(*result.ran_on, result.solver, result.passes, result.error)

    def __repr__(self) -> str:
        return f"{self._title()}\n{describe.as_text(self)}"

    def _repr_html_(self) -> str:
        return describe.as_html(self, caption=self._title())

    def _title(self) -> str:
        return (
            f"Model({self.n_components} components of {self.n_features} features, "
            f"{self.n_samples} samples, {self.info.solver} on {self.info.device})"
        )

    # Projecting

    @overload
    def transform(self, X: NDArray[Any], *, feature_axis: FeatureAxis = None) -> Floats: ...
    @overload
    def transform(self, X: Tensor, *, feature_axis: FeatureAxis = None) -> Tensor: ...
    @overload
    def transform(
        self, X: Any, *, feature_axis: FeatureAxis = None, device: Device = None, out: Any = None
    ) -> Any: ...

    @untraced
    def transform(
        self, X: Any, *, feature_axis: FeatureAxis = None, device: Device = None, out: Any = None
    ) -> Any:
        """The scores, `((X - mean) / scale) @ components.T`, whitened if the model is.

        Args:
            X: Rows of any kind that `fit` takes, or one 1-D row. A model fitted with
                `missing="mean"` or `"impute"` fills their gaps first, the second with σ² =
                min(n L / ((n − 1 − k)(d − k)), L, λₖ) in the formula of `impute`. With any other,
                NaN spoils its own row alone.
            feature_axis: The axis that holds the features, above two dimensions. The scores take
                its place, or that of the first of several.
            device: Where the arithmetic runs. It never changes the type that comes back.
            out: A writable float array to fill and return, such as a memory map.

        Returns:
            The same kind of thing as `X`, on the same device: dense for a sparse matrix, and
            lazy for Dask or an iterable of batches. Floats of 32 bits or fewer give float32.
            The rounding of a float32 score is relative to its row's distance from the mean, and
            not to the score. So pass a far outlier as float64 if you need its small scores.
        """
        return self._forward.run(X, feature_axis, device, out)

    @untraced
    def inverse_transform(
        self,
        scores: Any,
        *,
        feature_axis: FeatureAxis = None,
        device: Device = None,
        out: Any = None,
    ) -> Any:
        """The rows that have these scores and lie in the span of the components.

        The arguments and the result are those of `transform`, with the features' names restored.
        Features that came from several axes come back on one, flattened.
        """
        return self._backward.run(scores, axis_of_scores(feature_axis, scores), device, out)

    @untraced
    def impute(
        self,
        X: Any,
        *,
        shrink: bool = True,
        feature_axis: FeatureAxis = None,
        device: Device = None,
        out: Any = None,
    ) -> Any:
        """`X` with its gaps filled, and every other value untouched. `X` itself is not changed.

        A model fitted with `missing="mean"` fills in the means of the fitted columns. Any other
        fills in the values that it expects, given the rest of each row. With n rows, variances λ
        and L = total variance − Σ λ, it takes the noise to have the variance

        σ² = min(n d / min(d, n − 1) · L / ((n − 1 − k)(d − k)), L, λₖ).

        With W = components · √(λ − σ²), and Wₒ its columns that a row has, the scaled gaps are
        those of Wᵀ (Wₒ Wₒᵀ + σ² I)⁻¹ Wₒ xₒ. So a row with no values gets `mean`.

        Args:
            X: Rows of any kind that `transform` takes. A gap is NaN, a null in a dataframe or
                a masked cell. Infinity is refused.
            shrink: `False` fills by plain least squares on the values present, with any model. A
                row with too few values gets the least scores that fit them.
            feature_axis: The axis that holds the features, above two dimensions.
            device: Where the arithmetic runs. A sparse matrix is filled where it is.
            out: A writable float array to fill and return, such as a memory map.

        Returns:
            The same kind of thing as `X`. An array has the dtype that `transform` would give. A
            dataframe keeps all its columns, and only those with gaps are converted to floats.

        Examples:
            >>> import gpca
            >>> from numpy import nan
            >>> model = gpca.fit([[1, 2], [2, 4], [3, 6], [4, 8]], 1)
            >>> model.impute([[5, nan], [nan, nan]]).round(3)
            array([[ 5. , 10. ],
                   [ 2.5,  5. ]])
        """
        filler = self._filler if check_flag("shrink", shrink) else self._unshrunk_filler
        if feature_axis is None:
            feature_axis = named_axis(X, self._result.feature_dim)
        return Imputer(filler, self.feature_names).run(X, feature_axis, device, out)

    @untraced
    def affine(self) -> tuple[HostArray, HostArray]:
        """`(weight, bias)` such that `X @ weight.T + bias` is `transform(X)`, to rounding.

        The shapes are (k, d) and (k,), or with ZCA (d, d) and (d,). No affine map can fill gaps, so
        pass rows that have some through `impute` first.
        """
        weight = score_weights(self)
        if self.whiten == "zca":
            weight = self.components.T @ weight
        return weight, -(weight @ self.mean)

    @property
    def _score_names(self) -> Names | None:
        if self.whiten == "zca":
            return self.feature_names
        return tuple(f"PC{i + 1}" for i in range(self.n_components))

    # The maps are kept, so that a loop builds and uploads each of them once.

    @functools.cached_property
    def _forward(self) -> RowMap:
        rotation = self.components if self.whiten == "zca" else None
        return row_map(self, score_map(self, score_weights(self), rotation), self._score_names)

    @functools.cached_property
    def _backward(self) -> RowMap:
        affine = to_rows(self._result)
        names = self._score_names, self.feature_names
        return RowMap(affine, *names, "the model's scores have", picks_columns=False)

    @functools.cached_property
    def _filler(self) -> Filler:
        gaps = self._result.gaps
        if gaps and gaps.means is not None:
            return Filler(gaps.means)
        return expectation_under(self._result, gaps.constants if gaps else None)

    @functools.cached_property
    def _score_filler(self) -> Filler:
        gaps = self._result.gaps
        if not gaps or gaps.rule == "mean" or gaps.scores_as_filled:
            return self._filler
        return expectation_under(self._result, gaps.constants, for_scores=True)

    @functools.cached_property
    def _unshrunk_filler(self) -> Filler:
        gaps = self._result.gaps
        return least_squares_under(self._result, gaps.constants if gaps else None)

    # Other models

    @guarded
    def truncate(self, n_components: Count) -> "Model":
        """A model of the leading components, with no refit.

        Args:
            n_components: A count, a fraction or a rule, as in `fit`.
        """
        return model_of(shared.truncated(self._result, self._count_for(check_count(n_components))))

    def _count_for(self, asked: Count) -> int | None:
        """How many of this model's components a count, a fraction or a rule keeps."""
        most, explained = min(self.n_samples, self.n_features), self.explained_variance_ratio.sum()
        if isinstance(asked, str) and not has_every_variance(self):
            raise ValueError(
                f"n_components={asked!r} needs every variance, and this model has "
                f"{self.n_components} of {most}. Pass it to fit instead."
            )
        if isinstance(asked, float) and not has_every_variance(self) and explained <= asked:
            raise ValueError(
                f"This model explains {explained:.2%} of the variance, so n_components={asked} is "
                "out of reach. Fit again with that fraction."
            )
        if isinstance(asked, str | float):
            check_count_fits(asked, self.n_samples, self.n_features)
            variances, total = self.explained_variance, self.total_variance
            return apply_rule(asked, variances, most, total, total_weight(self), self.n_features)
        return asked

    @guarded
    def whitened(self, kind: Whiten = True, *, ridge: float = 0.0, power: float = 1.0) -> "Model":
        """This model with other whitening, and no refit.

        With variances λ, score j is divided by (λⱼ + ridge · λ₁)^(power / 2). A null component
        gives 0. With no ridge, so does a thin one, whose deviation is below ε times the first. ε is
        2⁻²³ for data of 32 bits or fewer, and otherwise 2⁻⁵². The settings replace the model's own.

        Args:
            kind: `True` whitens the scores, `"zca"` then rotates them back to the features, and
                `False` leaves them as they are.
            ridge: The share of the first variance that is added to every variance. No component is
                then magnified much more than 1 / √ridge times as much as the first.
            power: 1 evens the variances out fully, and 0.5 evens them out halfway.

        Warns:
            DataWarning: A thin component gives 0, and it may only be in small units. Or one is
                magnified that may be only the rounding of 16-bit data.

        Examples:
            >>> import gpca
            >>> X = [[1, 1], [2, 3], [3, 2], [4, 4]]
            >>> gpca.fit(X).whitened().transform(X).var(axis=0, ddof=1).round(2)
            array([1., 1.])
            >>> gpca.fit(X).whitened(ridge=0.01).transform(X).var(axis=0, ddof=1).round(2)
            array([0.99, 0.92])
        """
        return model_of(shared.whitened(self._result, kind, ridge, power))

    @untraced
    def align(self, reference: "Model") -> "Model":
        """This model, with each component's sign agreeing with its counterpart in an earlier fit.

        Components that the reference lacks keep their signs. The order of the components never
        changes.
        """
        if not isinstance(reference, Model):
            raise TypeError(f"align takes a Model, not a {type(reference).__name__}.")
        if reference.n_features != self.n_features:
            raise ValueError(
                f"The reference has {reference.n_features} features and this model has "
                f"{self.n_features}. Align with a fit of the same features."
            )
        shared = min(self.n_components, reference.n_components)
        earlier = reference.components[:shared]
        if self.feature_names and reference.feature_names:
            earlier = earlier[:, match_names(reference.feature_names, self.feature_names)]
        components = self.components.copy()
        components[:shared][np.sum(components[:shared] * earlier, axis=1) < 0] *= -1
        return model_of(self._result._replace(components=components))

    # Saving

    @guarded
    def save(self, file: _storage.File) -> None:
        """Write the model to a path or a binary file, for `gpca.load`.

        An existing file is replaced only once the write has succeeded.
        """
        results.write(file, self._result)

    @classmethod
    @guarded
    def from_bytes(cls, data: Any) -> "Model":
        """The model that `to_bytes` gave these bytes for. They may also be in a uint8 tensor."""
        return load(_storage.as_file(data))


@guarded
def load(file: _storage.File) -> Model:
    """Read a model that `Model.save` wrote, from a path or a binary file. Nothing is unpickled."""
    return model_of(results.read_table(_storage.read(file, results.MODEL)))


def model_of(result: Result) -> Model:
    """The model of this result, which it takes over. Its arrays are made read-only."""
    for name in ARRAYS:
        # A view could be made writable again, and would keep the rest of its base alive.
        if not ((array := getattr(result, name)).flags.owndata and array.flags.c_contiguous):
            result = result._replace(**{name: (array := array.copy())})
        array.setflags(write=False)
    model = object.__new__(Model)
    vars(model)["_result"] = result
    return model


def with_names(model: Model, names: Names | None) -> Model:
    """The same model with other names for its features."""
    return model_of(model._result._replace(feature_names=names))


def _view(array: HostArray) -> HostArray:
    array.flags.writeable = False
    return array.view()  # The flag of a view can't be set back.
