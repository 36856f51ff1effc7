"""Single cells, from an .h5ad file.

`gpca.anndata.pca` takes the place of `scanpy.pp.pca`. This example goes from a file to a plot of
the cells. It needs the `anndata` extra, and `pip install scanpy`.
"""

import scanpy as sc

import gpca

# %% Fit the cells

# The first lines stand in for a file of your own. They save the normalised expression of 700 blood
# cells, which scanpy ships, from 10x Genomics' 68k PBMC data (Zheng and others, 2017).

sc.datasets.pbmc68k_reduced().raw.to_adata().write_h5ad("blood.h5ad")

adata = sc.read_h5ad("blood.h5ad", backed="r")
model = gpca.anndata.pca(adata, 30, scale="correlation")
print(adata.obsm["X_pca"].shape, adata.varm["PCs"].shape)  # (700, 30) (765, 30)
print(model.feature_names[model.components[0].argmax()])  # CST3

# The matrix stays in the file, and is read in blocks. `scale="correlation"` does what
# `scanpy.pp.scale` does without `max_value`, but a sparse matrix stays sparse. Add `device="cuda"`
# for a GPU.

# %% Carry on in scanpy

ax = sc.pl.pca(
    adata, color="bulk_labels", title="Cell type", annotate_var_explained=True, show=False
)
ax.figure.savefig("blood-cells.png", bbox_inches="tight")

# `sc.pp.neighbors(adata)` and `sc.pl.pca_loadings(adata)` find the result too. The model is an
# ordinary `gpca.Model`, which names its genes, so it can be saved, and can score other cells:

others = adata[:5].to_memory()
print(model.transform(others[:, list(model.feature_names)].X).shape)  # (5, 30)
