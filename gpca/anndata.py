"""PCA of an AnnData, written where scanpy's neighbours and plots look for it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpca._backends import engine_of, sparse
from gpca._decomposition.count import Count
from gpca._fit import fit
from gpca._inputs import READ_LIMIT, is_dask
from gpca._inputs.sparse import check_indices
from gpca._model import Model
from gpca._projection.to_host import host_array
from gpca._warnings import brief

try:
    from anndata import AnnData
    from anndata.utils import make_index_unique
except ImportError as error:
    raise ImportError(
        "gpca.anndata needs anndata. Install the anndata extra: in gpca's source folder, run "
        'pip install ".[anndata]".'
    ) from error

__all__ = ["pca"]


class _Default(int):
    """A count that the caller didn't choose, and that a small table may therefore lower."""


_USUAL_COUNT = _Default(50)
# What to do in place of the keywords that only `scanpy.pp.pca` has.
_OF_SCANPY = {
    "zero_center": "Pass center= in its place.",
    "use_highly_variable": "Pass mask_var='highly_variable' or None in its place.",
    "copy": "Pass adata.copy() to leave adata as it is.",
    "dtype": "Leave it out. The scores are float32.",
    "return_info": "Leave it out. The model is returned.",
    "obsm": "Pass adata.obsm[key] to gpca.fit, and store the model's scores of it.",
} | dict.fromkeys(
    ("svd_solver", "random_state", "rng", "chunked", "chunk_size"),
    "Leave it out. The result is exact and repeatable, and large data is read in blocks.",
)


def pca(
    adata: AnnData,
    n_comps: Count = _USUAL_COUNT,
    *,
    layer: str | None = None,
    mask_var: Any = ...,
    key_added: str | None = None,
    **options: Any,
) -> Model:
    """Fit the cells' PCA, and store it in `adata` as `scanpy.pp.pca` does.

    `obsm["X_pca"]` gets the scores, in float32. `varm["PCs"]` gets the components, with zeros for
    the genes that weren't used. `uns["pca"]` gets `variance`, `variance_ratio` and `params`.

    Args:
        adata: Cells by genes: dense or sparse, in memory, backed by a file, or on Dask.
        n_comps: As `n_components` in `gpca.fit`. If it is left out or None, a table with at most
            50 cells or genes gets one component fewer than that number, as in scanpy.
        layer: The layer to use in place of `adata.X`.
        mask_var: The genes to use: a boolean for each, the name of such a column of `adata.var`,
            or None for all. The default is `"highly_variable"` if there is that column.
        key_added: One key for `obsm`, `varm` and `uns`, in place of the three above.
        **options: Passed to `gpca.fit`, such as `device="cuda"`, or `scale="correlation"`, which
            does the work of `scanpy.pp.scale` and leaves sparse data sparse.

    Returns:
        The model, whose features are the genes that were used, by name.

    Examples:
        >>> import anndata, gpca, numpy
        >>> adata = anndata.AnnData(numpy.random.default_rng(0).poisson(2.0, (100, 20)))
        >>> model = gpca.anndata.pca(adata, 3)
        >>> adata.obsm["X_pca"].shape, adata.varm["PCs"].shape
        ((100, 3), (20, 3))
    """
    _check_arguments(adata, options)
    if mask_var is ...:
        mask_var = "highly_variable" if "highly_variable" in adata.var else None
    used = _genes_to_use(adata, mask_var)
    X = _only(_matrix(adata, layer), used)
    if n_comps is None or n_comps is _USUAL_COUNT:
        n_comps = max(1, min(_USUAL_COUNT, min(X.shape) - 1))

    model = fit(X, n_comps, feature_names=make_index_unique(adata.var_names)[used], **options)
    scores = model.transform(X, device=options.get("device"))
    scores = host_array(scores.compute() if is_dask(scores) else scores)
    components = np.zeros((adata.n_vars, model.n_components))
    components[used] = model.components.T
    params = {
        "zero_center": bool(options.get("center", True)),
        "use_highly_variable": isinstance(mask_var, str) and mask_var == "highly_variable",
        "mask_var": mask_var if mask_var is None or isinstance(mask_var, str) else used,
    }

    keys = ("X_pca", "PCs", "pca") if key_added is None else (key_added,) * 3
    adata.obsm[keys[0]] = scores.astype(np.float32, copy=False)
    adata.varm[keys[1]] = components
    adata.uns[keys[2]] = {
        "params": params if layer is None else params | {"layer": layer},
        "variance": model.explained_variance.copy(),
        "variance_ratio": model.explained_variance_ratio.copy(),
    }
    return model


def _check_arguments(adata: AnnData, options: dict[str, Any]) -> None:
    if not isinstance(adata, AnnData):
        raise TypeError(f"adata is a {type(adata).__name__}, not an AnnData. Use gpca.fit for it.")
    if adata.isbacked and adata.is_view:
        raise ValueError(
            "adata is a view of a backed file, which can't hold results. Pass adata.to_memory(), "
            "or the whole of it with mask_var= for the genes and sample_weight= for the cells."
        )
    if name := next((name for name in options if name in _OF_SCANPY), None):
        raise TypeError(f"{name}= is a keyword of scanpy's that gpca lacks. {_OF_SCANPY[name]}")
    if options.get("whiten") == "zca":
        raise ValueError("whiten='zca' gives no scores by component. Pass whiten=True.")


def _matrix(adata: AnnData, layer: str | None) -> Any:
    if layer is not None and layer not in adata.layers:
        raise ValueError(f"adata has no layer {brief(layer)}. It has {brief(list(adata.layers))}.")
    if (X := adata.X if layer is None else adata.layers[layer]) is None:
        raise ValueError(f"adata.X is None. Pass layer=, one of {brief(list(adata.layers))}.")
    return X


def _genes_to_use(adata: AnnData, mask: Any) -> NDArray[np.bool_]:
    if mask is None:
        return np.ones(adata.n_vars, bool)
    name = f"adata.var[{mask!r}]" if isinstance(mask, str) else "mask_var"
    if isinstance(mask, str):
        if mask not in adata.var:
            raise ValueError(
                f"adata.var has no column {brief(mask)}. Add it, or pass mask_var=None."
            )
        mask = adata.var[mask]
    if hasattr(mask, "iloc") and set(mask.index) == set(adata.var_names):
        mask = mask if mask.index.equals(adata.var_names) else mask[adata.var_names]
    used = np.array(mask)
    if used.dtype == object and all(isinstance(each, bool | np.bool_) for each in used.flat):
        used = used.astype(bool)  # As a column is left by a merge or a concatenation.
    if used.dtype != bool or used.shape != (adata.n_vars,) or not used.any():
        raise ValueError(
            f"{name} must hold True or False for each of the {adata.n_vars:,} genes, and keep "
            "some. For a list of genes, pass mask_var=adata.var_names.isin(genes)."
        )
    return used


def _only(X: Any, used: NDArray[np.bool_]) -> Any:
    """The matrix with only the genes that are used. One that is in a file stays there."""
    is_in_file = not (sparse.is_sparse(X) or is_dask(X) or hasattr(X, "strides"))
    if is_in_file and getattr(X, "format", None) != "csc":
        return X if used.all() else _SomeGenes(X, used)
    # A file that is stored gene by gene would be read whole for each block of cells.
    return X if used.all() and not is_in_file else _columns(X, np.flatnonzero(used))


def _columns(X: Any, places: NDArray[np.intp]) -> Any:
    """Some columns. SciPy would follow damaged indices to pick them, and crash."""
    if is_dask(X) and sparse.is_sparse(X._meta):
        return X.map_blocks(_checked, meta=X._meta)[:, places]
    return _checked(X)[:, places]


def _checked(X: Any) -> Any:
    if sparse.is_sparse(X) and not engine_of(X).on_gpu:
        check_indices(X)
    return X


class _SomeGenes:
    """Some columns of a matrix in a file, which `fit` and `transform` read by blocks of rows."""

    def __init__(self, X: Any, used: NDArray[np.bool_]) -> None:
        self._X, self._places = X, np.flatnonzero(used)
        self.shape, self.dtype = (X.shape[0], len(self._places)), X.dtype
        self._step = max(1, READ_LIMIT // X.shape[1])  # The other genes take room while read.

    def __getitem__(self, rows: slice) -> Any:
        start, stop, _ = rows.indices(self.shape[0])
        parts = [
            _columns(self._X[first : min(first + self._step, stop)], self._places)
            for first in range(start, max(stop, start + 1), self._step)
        ]
        if sparse.is_sparse(parts[0]):
            return sparse.module_of(parts[0]).vstack(parts, format="csr")
        return np.concat(parts)
