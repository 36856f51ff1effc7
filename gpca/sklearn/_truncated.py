"""`TruncatedSVD`: an uncentred fit, with the variances that scikit-learn reports for it."""

import dataclasses
import numbers
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from gpca._backends import (
    HOST,
    Device,
    HostArray,
    find_engine,
    for_fitting,
    guarded,
)
from gpca._covariance.one_pass import FirstPass, summarise
from gpca._decomposition.operators import CovarianceOperator
from gpca._decomposition.problem import Problem
from gpca._decomposition.request import Request
from gpca._fit import exact_components, fit
from gpca._inputs import Rows, as_table
from gpca._inputs.arguments import check_choice
from gpca._model import Model
from gpca._projection.affine import Affine
from gpca._projection.row_map import RowMap
from gpca._warnings import brief
from gpca.sklearn._arrays import as_features, as_scores, device_after, mapped, own_remedy

_TOL = 1e-5
_LEAD = 0.05  # The last component's lead isn't known. A large mean seldom lies along one with less.


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Svd:
    """A finished fit. Pickles record this class's path and fields."""

    model: Model
    variances: HostArray  # Of the scores, about their mean and with divisor n.
    total_variance: float  # Of the columns, in the same way.
    dtype: str  # Of the attributes.


class TruncatedSVD(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """`sklearn.decomposition.TruncatedSVD`, with its singular values and variances exact to 1e-5.

    X is not centred. The fitted attributes are read-only, and are float32 if X was and otherwise
    float64.

    Args:
        n_components: A count, of at most the number of columns. With fewer rows than that, there
            is one component for each row.
        device: Where the arithmetic runs. See `gpca.select_backend`.
        algorithm: `"arpack"` asks for components that are exact to working precision.
        n_iter: No effect, and nor have `n_oversamples`, `power_iteration_normalizer`,
            `random_state` and `tol`: they tune approximations.

    Examples:
        >>> from gpca.sklearn import TruncatedSVD
        >>> svd = TruncatedSVD(1).fit([[3, 0], [4, 0], [0, 1]])
        >>> svd.singular_values_.round(3), svd.transform([[2, 7]]).round(3)
        (array([5.]), array([[2.]]))
    """

    _result: _Svd

    def __init__(
        self,
        n_components: int = 2,
        *,
        algorithm: str = "randomized",
        n_iter: int = 5,
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        tol: float = 0.0,
        device: Device = None,
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.n_iter = n_iter
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.tol = tol
        self.device = device

    @property
    def model_(self) -> Model:
        """The `gpca.Model` behind this estimator, fitted with `center=False`."""
        return self._fitted().model

    @property
    def components_(self) -> NDArray[Any]:
        """The right singular vectors, as rows, (k, d)."""
        return self._attribute(self.model_.components)

    @property
    def singular_values_(self) -> NDArray[Any]:
        """The singular values, (k,), largest first."""
        return self._attribute(self.model_.singular_values)

    @property
    def explained_variance_(self) -> NDArray[Any]:
        """The variance of each score about its mean, (k,), with divisor n. It need not descend."""
        return self._attribute(self._fitted().variances)

    @property
    def explained_variance_ratio_(self) -> NDArray[Any]:
        """Each of those over the sum of the columns' variances, (k,); 0 if they have none."""
        fitted = self._fitted()
        return self._attribute(fitted.variances / (fitted.total_variance or 1))

    @guarded
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the rows of X, (n, d). `y` is ignored."""
        # A failed fit must not leave old components under new names.
        self.__dict__.pop("_result", None)
        check_choice("algorithm", self.algorithm, ("arpack", "randomized"))
        X, count = as_features(X, self, reset=True, least_rows=2), self.n_components
        table = as_table(X)
        is_count = isinstance(count, numbers.Integral) and not isinstance(count, bool)
        if not is_count or not 1 <= count <= table.width:
            raise ValueError(
                f"n_components={brief(count)} is not a count from 1 to n_features={table.width}. "
                "Pass one that is."
            )
        engine, device = for_fitting(find_engine(self.device, table.home)[0]), self.device
        for tol in (_TOL, _TOL**2):
            with own_remedy(), exact_components(self.algorithm == "arpack"):
                model = fit(X, min(count, table.n_rows), center=False, device=device, tol=tol)
            device = device_after(model, device)
            with engine.scope():
                variances, total, is_exact = _centred_variances(Rows(table, engine), model)
            if is_exact:
                break
        dtype = "float32" if table.dtype == "float32" else "float64"
        self._result = _Svd(model=model, variances=variances, total_variance=total, dtype=dtype)
        return self

    @guarded
    def transform(self, X: Any) -> Any:
        """`X @ components_.T`, (n, k), in the dtype that NumPy would give that product."""
        model = self.model_
        return self._product(as_features(X, self), model.components.T, model.transform)

    @guarded
    def inverse_transform(self, X: Any) -> Any:
        """`X @ components_`, (n, d), in the dtype that NumPy would give that product."""
        model = self.model_
        X = as_scores(X, self, model.n_components)
        return self._product(X, model.components, model.inverse_transform)

    @property
    def _n_features_out(self) -> int:
        return self.model_.n_components

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_result")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _fitted(self) -> _Svd:
        check_is_fitted(self)
        return self._result

    def _product(self, X: Any, matrix: HostArray, by_model: Callable[..., Any]) -> Any:
        """`X @ matrix`, in NumPy's dtype. The model's method would take its dtype from X alone."""
        table, width = as_table(X), matrix.shape[1]
        device = device_after(self.model_, self.device)
        if table.home != HOST:  # scikit-learn takes no such array, so the model's rule stands.
            return mapped(by_model, X, width, device)
        dtype = np.result_type(table.exact_dtype, self._fitted().dtype)
        if table.is_narrow_float and dtype == np.float64:
            affine = Affine(matrix, np.zeros(matrix.shape[1]), needs_double=True)
            by_model = RowMap(affine, None, None, "the model has").run
        return mapped(by_model, X, width, device, dtype)

    def _attribute(self, values: HostArray) -> NDArray[Any]:
        array = values.astype(self._fitted().dtype, copy=False).view()
        array.flags.writeable = False
        return array


def _centred_variances(rows: Rows, model: Model) -> tuple[HostArray, float, bool]:
    """The scores' variances, the sum of those of the columns, and whether the components will do.

    The divisor is n. The model has second moments about zero. Subtracting the squared means from
    those would cancel on data far from zero, so the variances are measured in two more passes.
    """
    engine, components, correction = rows.engine, model.components, 1 - 1 / rows.n_samples
    summary = summarise(rows, FirstPass(full=False))
    request = Request(n_components=None, center=True, scale=None, solver="auto", tol=_TOL, seed=0)
    problem = Problem(summary, request, rows.table.column_name, has_rows=True)
    inner, image = map(
        engine.to_host, CovarianceOperator(rows, problem).project(engine.from_host(components))
    )
    variances, image = np.maximum(inner.diagonal(), 0) * correction, image * correction

    # A second moment errs by the square of its component's error, but a score's mean by the error
    # itself, which is about the component's residual over its lead on the components that were left
    # out.
    means = components @ problem.mean
    moments, outside = variances + means**2, problem.mean - means @ components
    residuals = image - correction * inner @ components + means[:, None] * outside
    leads = np.maximum(moments - moments[-1], _LEAD * moments)
    # The product with the mean may cancel by luck, so the usual size of such a sum is added.
    moved = np.abs(residuals @ outside) + 3 * np.linalg.norm(residuals * outside, axis=1)
    is_real = model.explained_variance > 0
    is_rough = is_real & (2 * np.abs(means) * moved > _TOL * variances * leads)
    return variances, max(0.0, problem.total) * correction, not is_rough.any()
