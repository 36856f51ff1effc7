"""A fixture of real activations, with the mask of their padding."""

import os
import subprocess
import sys

import numpy as np
import pytest

# The hidden states of distilgpt2 (Sanh and others, 2019) for paragraphs of Python's manual. The
# middle layer has a few huge features on each first token, and the last has been normalised.
COLLECT = """
import sys
from pydoc_data.topics import topics

import numpy as np, torch, transformers

name = "distilbert/distilgpt2"
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
tokenizer.pad_token = tokenizer.eos_token
texts = [" ".join(part.split()) for text in topics.values() for part in text.split("\\n\\n")]
texts = list(dict.fromkeys(text for text in texts if len(text) > 150))[:128]
batch = tokenizer(texts, padding=True, truncation=True, max_length=96, return_tensors="pt")
with torch.no_grad():
    model = transformers.AutoModel.from_pretrained(name)
    states = model(**batch, output_hidden_states=True).hidden_states
np.savez(sys.argv[1], middle=states[3], last=states[-1], mask=batch["attention_mask"])
"""


@pytest.fixture(scope="session")
def activations(tmp_path_factory):
    if not os.environ.get("GPCA_DOWNLOAD_MODELS"):
        pytest.skip("`nox -s training` downloads the model.")
    path = tmp_path_factory.mktemp("activations") / "states.npz"
    # The emulator reaches a subprocess through PYTHONPATH, and torch must not meet it.
    environment = os.environ | {"PYTHONPATH": ""}
    subprocess.run([sys.executable, "-c", COLLECT, path], env=environment, check=True)
    with np.load(path) as archive:
        return dict(archive)
