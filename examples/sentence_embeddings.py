"""Shrink sentence embeddings.

An index of embeddings costs memory and time in proportion to their length. This example cuts the
384 numbers of all-MiniLM-L6-v2 to 128, measures what a search loses, and serves the projection from
faiss, ONNX Runtime and safetensors, none of which needs gpca. It runs on a CPU, and downloads the
model on first use.

Install: pip install ".[torch]" datasets sentence-transformers faiss-cpu onnxscript onnxruntime
safetensors
"""

import re
import sysconfig
import warnings
from pathlib import Path

import faiss
import numpy as np
import onnxruntime
import safetensors.numpy
import safetensors.torch
import torch
from datasets import Dataset
from sentence_transformers import SentenceTransformer

import gpca

# %% Embed a dataset

# Any dataset with a column of text will do. To need no download, this one has the first lines of
# some 2,300 docstrings from Python's standard library. 500 of them are set aside as queries.

library = Path(sysconfig.get_path("stdlib"))
source = "".join(path.read_text("utf-8") for path in library.glob("*.py"))
sentences = sorted(set(re.findall(r'"""\s*([A-Z].{20,}\.)(?:"""|\n)', source)))

encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
dataset = Dataset.from_dict({"text": sentences})
dataset = dataset.map(lambda rows: {"embedding": encoder.encode(rows["text"])}, batched=True)
split = dataset.train_test_split(test_size=500, seed=0)
corpus, queries = split["train"], split["test"]

# %% Fit the column

# gpca reads a column of vectors a block at a time, so the dataset may be on disk and larger than
# memory. Fit every component once: `truncate` and `whitened` then give each variant with no refit.

centred = gpca.fit(corpus["embedding"])
uncentred = gpca.fit(corpus["embedding"], center=False)
print(centred.n_components)  # 384

# %% Measure what a search loses

# Recall@10 is the share of a query's ten nearest neighbours, by cosine on the full embeddings, that
# a search of the short ones also finds.


def nearest(rows, targets):
    """The ten rows that are nearest to each target, by cosine."""
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return faiss.knn(targets, rows, 10, metric=faiss.METRIC_INNER_PRODUCT)[1]


def overlap(found, wanted):
    return (found[:, :, None] == wanted[:, None, :]).any(axis=2).mean()


X, Q = (part.with_format("numpy")["embedding"][:] for part in (corpus, queries))
truth = nearest(X, Q)

variants = {
    "Not centred": uncentred,
    "Centred": centred,
    "Not centred, whitened": uncentred.whitened(ridge=1e-3),
    "Centred, whitened": centred.whitened(ridge=1e-3),
    "Centred, half whitened": centred.whitened(ridge=1e-3, power=0.5),
}
for name, variant in variants.items():
    models = [variant.truncate(k) for k in (32, 64, 128, 256, 384)]
    recalls = [overlap(nearest(m.transform(X), m.transform(Q)), truth) for m in models]
    print(f"| {name} |", *(f"{recall:.2f} |" for recall in recalls))

# | Recall@10, on Python 3.11's text | k = 32 | 64 | 128 | 256 | 384 |
# | --- | --- | --- | --- | --- | --- |
# | Not centred | 0.60 | 0.76 | 0.89 | 0.98 | 1.00 |
# | Centred | 0.60 | 0.74 | 0.85 | 0.90 | 0.90 |
# | Not centred, whitened | 0.58 | 0.67 | 0.65 | 0.57 | 0.56 |
# | Centred, whitened | 0.57 | 0.66 | 0.65 | 0.56 | 0.54 |
# | Centred, half whitened | 0.60 | 0.73 | 0.78 | 0.74 | 0.74 |

# - To keep a cosine search's results, pass `center=False`. Centring moves the origin from which
#   angles are measured, so it changes the neighbours even when every component is kept. A search by
#   Euclidean distance doesn't depend on the origin, so centre for that.
# - Whitening gives other neighbours, since it weighs the faint components as much as the strong
#   ones. This table can't say whether they are better ones: judge that on labelled queries of your
#   own.

# %% Whiten

# This model's output has three directions in which it hardly varies. Magnified, they would let the
# rounding in a query decide its neighbours, so they whiten to 0, and a `DataWarning` says so.

with warnings.catch_warnings(record=True) as caught:
    plain = centred.whitened()
print(caught[0].message)  # 3 component(s), from PC382 on, ...

noisy = Q + 1e-7 * np.random.default_rng(0).standard_normal(Q.shape, np.float32)


def kept_under_noise(model):
    rows = model.transform(X)
    return overlap(nearest(rows, model.transform(noisy)), nearest(rows, model.transform(Q)))


print(kept_under_noise(plain) > 0.99)  # True
print(kept_under_noise(centred.whitened(ridge=1e-3)) > 0.99)  # True

# The ridge adds a share of the first variance to every variance, which limits the magnification.

# %% Serve the projection

# Take 128 components, a third of the size. Whatever its centring, scaling and whitening, a model is
# one affine map, so the recipes below serve any of the variants.

model = uncentred.truncate(128)
expected = model.transform(Q)
weight, bias = (np.ascontiguousarray(part, np.float32) for part in model.affine())
print(weight.shape, bias.shape)  # (128, 384) (128,)

# In float32, `X @ weight.T + bias` suits embeddings, whose mean is small. For data far from zero,
# export a `Projection`, which subtracts the mean first.

# %% From faiss

# The index holds the projection, so it takes full embeddings and stores short ones.

projection = faiss.LinearTransform(384, 128, True)  # True: it has a bias.
faiss.copy_array_to_vector(weight.ravel(), projection.A)
faiss.copy_array_to_vector(bias, projection.b)
projection.is_trained = True
print(np.allclose(projection.apply(Q), expected, atol=1e-5))  # True

index = faiss.IndexPreTransform(faiss.NormalizationTransform(128), faiss.IndexFlatIP(128))
index.prepend_transform(projection)
index.add(X)
faiss.write_index(index, "sentences.faiss")

index = faiss.read_index("sentences.faiss")
print(overlap(index.search(Q, 10)[1], nearest(model.transform(X), expected)) > 0.999)  # True

_, found = index.search(encoder.encode(["average of some numbers"]), 1)
print(corpus[int(found[0, 0])]["text"])  # ... mean...

# %% From ONNX Runtime

# `Projection` is the model as a torch layer. Export it alone, as here, or as the last layer of your
# encoder.

layer = gpca.torch.Projection(model).float().eval()
torch.onnx.export(
    layer,
    (torch.from_numpy(Q),),
    "projection.onnx",
    input_names=["embedding"],
    dynamic_shapes=[{0: "batch"}],
    external_data=False,
)

session = onnxruntime.InferenceSession("projection.onnx")
(scores,) = session.run(None, {"embedding": Q[:7]})
print(np.allclose(scores, expected[:7], atol=1e-5))  # True

# %% From safetensors

# Under these names, the two arrays are the state of a `torch.nn.Linear`.

safetensors.numpy.save_file({"weight": weight, "bias": bias}, "projection.safetensors")

linear = torch.nn.Linear(384, 128).requires_grad_(False)
linear.load_state_dict(safetensors.torch.load_file("projection.safetensors"))
print(np.allclose(linear(torch.from_numpy(Q)).numpy(), expected, atol=1e-5))  # True

# Keep `model.save("model.npz")` as well, since only the model can be truncated or whitened again.
