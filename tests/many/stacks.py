"""Seeded stacks, and the check of a stack's models against a loop of the solvers."""

import numpy as np

import gpca
from tests.reference import assert_orthonormal


def stack(*shape, seed=0, dtype=np.float64):
    """Members that differ in their axes, sizes and means."""
    rng, (*members, _, d) = np.random.default_rng(seed), shape
    mixing = rng.standard_normal((*members, d, d)) * 0.7 ** np.arange(d)[:, None]
    X = rng.standard_normal(shape) @ mixing + 3 * rng.standard_normal((*members, 1, d))
    return (X * 10 ** rng.uniform(-2, 2, (*members, 1, 1))).astype(dtype)


def patches(count, thickness, n=30, seed=0):
    """Flat patches of a point cloud, each turned its own way, and their normals."""
    rng = np.random.default_rng(seed)
    turns = np.linalg.qr(rng.standard_normal((count, 3, 3)))[0]
    return rng.standard_normal((count, n, 3)) * [1, 0.5, thickness] @ turns, turns[:, 2]


def assert_matches_loop(models, X, weights=None, **options):
    """X has the members' axes first. Naming a solver keeps the loop off the direct fit."""
    for index in np.ndindex(models.shape):
        model, own = models[index], None if weights is None else weights[index]
        rows = X[index].reshape(-1, X.shape[-1])
        solver = "gram" if len(rows) < rows.shape[1] else "covariance"
        own = None if own is None else own.reshape(-1)
        truth = gpca.fit(rows, model.n_components, sample_weight=own, solver=solver, **options)
        np.testing.assert_allclose(model.explained_variance, truth.explained_variance, rtol=1e-5)
        real = truth.explained_variance > 0
        np.testing.assert_allclose(model.components[real], truth.components[real], atol=1e-5)
        assert_orthonormal(model.components)
        for name in ("mean", "scale", "total_variance", "n_samples"):
            np.testing.assert_allclose(getattr(model, name), getattr(truth, name), 1e-10, 1e-13)
        assert model.info.error <= 1e-5
