"""The tutorials on pretrained models run, and print what they say."""

import os
import re
import sys

import pytest

from tests.project.pages import MODEL_EXAMPLES, check_page, page_of

pytestmark = pytest.mark.skipif(
    not os.environ.get("GPCA_DOWNLOAD_MODELS"), reason="`nox -s tutorials` downloads the models."
)

SENTENCES, VISION, HEADS = MODEL_EXAMPLES
# The sentences come from the standard library, so each Python has other queries. Over 500 of them,
# the difference of two recalls has a standard error of about 0.01.
RECALL_MARGIN = 0.03


def recalls_in(text):
    """The figures of a Markdown table, by the name of their row and their place in it."""
    rows = re.findall(r"^(?:# )?\| ([^|]+) \|((?: \d\.\d\d \|)+)$", text, re.MULTILINE)
    return {
        (name, place): float(cell)
        for name, cells in rows
        for place, cell in enumerate(cells.split("|")[:-1])
    }


def test_sentence_embeddings_shrink_with_the_recalls_in_the_table(tmp_path):
    page = page_of(SENTENCES)
    measured = recalls_in("".join(check_page(page, tmp_path).values()))
    assert len(measured) == 25
    assert measured == pytest.approx(recalls_in(page), abs=RECALL_MARGIN)


def test_a_vision_model_s_features_give_a_mask_and_a_picture(tmp_path):
    check_page(page_of(VISION), tmp_path)


def test_a_fit_for_each_head_loses_the_perplexity_in_the_table(tmp_path):
    def perplexities_in(text):
        return [float(cell) for cell in re.findall(r"\| (\d+\.\d) \|$", text, re.MULTILINE)]

    page = page_of(HEADS)
    measured = perplexities_in("".join(check_page(page, tmp_path).values()))
    whole, _, by_head, pooled = measured
    assert 0 < 2 * (by_head - whole) < pooled - whole
    # Each Python has its own text, which is much like that of the others.
    margin = 0.02 if sys.version_info[:2] == (3, 11) else 0.25
    assert measured == pytest.approx(perplexities_in(page), rel=margin)
