"""Compress keys and values, head by head.

A language model that writes text keeps a key and a value for every token, layer and attention head.
This example halves that cache for distilgpt2, with a PCA for each head, and measures what that
costs in perplexity. It runs on a CPU, and downloads the model on first use.

Install: pip install ".[torch]" transformers
"""

from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import gpca

# %% Load a model and some text

# To need no download, the text is Python's own language reference. Sixteen passages of 256 tokens
# are for the fit, and four others are for the test.

torch.set_grad_enabled(False)
name = "distilbert/distilgpt2"
gpt, tokenizer = AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)

texts = [" ".join(text.split()) for _, text in sorted(topics.items()) if len(text) > 2000]
tokens = tokenizer(texts[:20], max_length=256, truncation=True, return_tensors="pt").input_ids
is_test = torch.arange(20) % 5 == 0
train, test = tokens[~is_test], tokens[is_test]

# %% Fit every head of a layer in one call

# Each layer's `c_attn` gives the queries, keys and values of 12 heads side by side. Unfolded, the
# keys and values have the shape (batch, token, 2, head, 64). `per_axis=(2, 3)` asks for one PCA for
# each of those 2 × 12, and the batch and the tokens are its rows.

# The first token is left as it is. Many heads park their attention there, so it matters far more
# than its one row in 256 would tell a PCA.


def keys_and_values(output):
    return output.unflatten(-1, (3, 12, 64))[:, 1:, 1:]


layers, seen = [block.attn.c_attn for block in gpt.transformer.h], {}
hooks = [
    layer.register_forward_hook(lambda layer, _, output: seen.update({layer: output}))
    for layer in layers
]
gpt.transformer(train)
for hook in hooks:
    hook.remove()


def fit_layers(k, per_axis=(2, 3)):
    return [gpca.many.fit(keys_and_values(seen[layer]), k, per_axis=per_axis) for layer in layers]


halved = fit_layers(32)
print(halved[0].components.shape)  # torch.Size([2, 12, 32, 64])

# If the activations are too many to keep, let the hooks fill a `gpca.many.Moments` for each layer.

# %% Measure the perplexity

# A cache would store the scores, and rebuild the keys and values when it reads them. This hook does
# both at once, so the model sees what it would see with such a cache.


def perplexity(fits=()):
    def compress(layer, _, output):
        models, both = fits[layers.index(layer)], keys_and_values(output)
        both[...] = models.inverse_transform(models.transform(both))

    hooks = [layer.register_forward_hook(compress) for layer in layers if fits]
    loss = gpt(test, labels=test).loss
    for hook in hooks:
        hook.remove()
    return loss.exp()


for label, fits in {
    "All 64 numbers": (),
    "48, by a PCA for each head": fit_layers(48),
    "32, by a PCA for each head": halved,
    "32, by one PCA of all the heads": fit_layers(32, per_axis=2),
}.items():
    print(f"| {label} | {perplexity(fits):.1f} |")

# | A key or a value is kept as | Perplexity |
# | --- | --- |
# | All 64 numbers | 46.5 |
# | 48, by a PCA for each head | 48.1 |
# | 32, by a PCA for each head | 61.9 |
# | 32, by one PCA of all the heads | 126.3 |

# These figures are for the text of Python 3.11. The heads of a layer have little in common, so one
# PCA of all of them, which is what `gpca.fit(keys, feature_axis=-1)` gives, loses five times as
# much at the same size.

# %% Keep the fits

halved[0].save("layer-0.npz")
projection = gpca.torch.Projection(gpca.many.load("layer-0.npz"))
scores = projection(keys_and_values(seen[layers[0]]))
print(scores.shape, projection.inverse(scores).shape[-1])  # torch.Size([16, 255, 2, 12, 32]) 64

# `Projection` is a layer that moves and is saved with the network.
