"""See what a vision model sees.

DINOv2 describes each 14 × 14 patch of a picture by 384 numbers. Three principal components of
those, shown as red, green and blue, reveal which patches the model takes to be alike. This example
colours two portraits on one basis, and cuts the people out of their backgrounds with no labels. It
runs on a CPU, and downloads the model on first use.

Install: pip install ".[torch,plot]" transformers scikit-image

The portraits are of Eileen Collins, by NASA, and of Grace Hopper, by the US Navy. Both are in the
public domain, and ship with scikit-image and Matplotlib.
"""

import matplotlib.pyplot as plt
import numpy as np
import skimage.data
import torch
from matplotlib.cbook import get_sample_data
from PIL import Image, ImageOps
from transformers import AutoModel

import gpca

# %% Get the patch features

portraits = [
    Image.fromarray(skimage.data.astronaut()),
    Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)),
]
pictures = np.stack([ImageOps.fit(portrait, (448, 448)) for portrait in portraits])
pixels = (pictures / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]  # As in its training.

network = AutoModel.from_pretrained("facebook/dinov2-small")
with torch.inference_mode():
    tokens = network(torch.tensor(pixels).float().permute(0, 3, 1, 2)).last_hidden_state
features = tokens[:, 1:].reshape(2, 32, 32, 384)  # The first token stands for the whole picture.

# %% Fit one basis

# Fit both pictures together. With a fit for each, a colour would mean one thing in the first and
# another in the second. `feature_axis=-1` makes every patch a row, and the scores keep the grid's
# shape.

model = gpca.fit(features, 3, feature_axis=-1)
scores = model.transform(features, feature_axis=-1)
print(model.n_samples, tuple(scores.shape))  # 2048 (2, 32, 32, 3)

# %% Find the foreground

# The first component sets the people apart from what is behind them. But a component and its
# opposite are equally right, so nothing says that the people are on the positive side. gpca's rule
# for signs gives the same side on every run, and other pictures may still give the other. So choose
# the sign by something that you know: here, that the border is mostly background.


def foreground_of(first):
    """Which patches are on the side of the first component that the border is not on."""
    border = torch.ones(first.shape[1:], dtype=torch.bool)
    border[1:-1, 1:-1] = False
    return first * first[:, border].mean().sign() < 0


foreground = foreground_of(scores[..., 0])
print(torch.equal(foreground, foreground_of(-scores[..., 0])))  # True
print(foreground[:, 8, 15].tolist())  # [True, True]
print(foreground[:, 2, 30].tolist())  # [False, False]

# The mask is the same for either sign. It has both faces, and neither top right corner.

# %% Colour the foreground

# The first fit spent its components on the background too. Pass the mask as `sample_weight`, and a
# second fit spends all three on the people.

parts = gpca.fit(features, 3, feature_axis=-1, sample_weight=foreground)
print(parts.n_samples == int(foreground.sum()))  # True


def colours(model):
    """Scores of unit variance, squeezed between 0 and 1 in the same way for every picture."""
    return torch.sigmoid(2 * model.whitened().transform(features, feature_axis=-1))


panels = {
    "Picture": pictures,
    "Three components": colours(model),
    "Foreground": foreground,
    "Fitted to the foreground": colours(parts).where(foreground[..., None], 1),
}
figure, axes = plt.subplots(2, 4, figsize=(9, 4.8), layout="constrained")
for column, (title, images) in zip(axes.T, panels.items(), strict=True):
    column[0].set_title(title)
    for ax, image in zip(column, images, strict=True):
        ax.imshow(image, cmap="gray")
        ax.set_axis_off()
figure.savefig("vision-features.png")

# On the first basis, both flags are red and both faces are green: the model finds the same things
# in two pictures that have little colour in common. The second basis divides the people further,
# into hair, face, collar and sleeves.

# %% Keep the mask's sign when you refit

# A fit of other pictures may flip a component, which would invert a colour or the mask. `align`
# gives each component the sign that agrees with an earlier model. Here the pictures are mirrored.

with torch.inference_mode():
    tokens = network(torch.tensor(pixels).float().permute(0, 3, 1, 2).flip(-1)).last_hidden_state
refitted = gpca.fit(tokens[:, 1:], 1, feature_axis=-1).align(model)
print(refitted.components[0] @ model.components[0] > 0.9)  # True

# Components whose variances are close can also swap or mix, which no choice of sign undoes. For
# colours that stay the same across many pictures, keep one model and only `transform` the new ones.

# For more pictures than fit in memory, add each batch's features to a `Moments`.
