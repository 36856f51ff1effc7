"""Convert what earlier releases stored, as it is loaded. No other module knows of them.

`tests/project/test_released.py` opens a file or a pickle of each kind from each release.
"""

import importlib
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

# A pickle names the module of each class that it holds. To move one, add a line here.
_MOVED = {"gpca._model.state": "gpca._model"}
_INVERSE_BUFFERS = ("inverse_weight", "inverse_bias")


def alias_moved_modules() -> None:
    for old, new in _MOVED.items():
        sys.modules[old] = importlib.import_module(new)


def add_column_errors(stored: Any, rounding: float, trace: float) -> None:
    """The `many.Moments` of 0.3 kept only which columns vary, beside their float64 products."""
    if stored.header["kind"] == "many moments" and "rounding" not in stored.header:
        count, d = math.prod(stored.integers("shape")), stored.field("n_features", int)
        diagonal = stored.array("scatter", count, d, d).diagonal(axis1=1, axis2=2)
        stored.arrays["noise"] = rounding * diagonal + trace * stored.array("varies", count, d)
        stored.header["rounding"] = rounding


def keep_scores(stored: Any) -> None:
    """Before format 3, dead columns were whitened, and wide rows were scored as `impute` fills."""
    if stored.field("version", int) < 3:
        stored.header.update(whitens_thin=True, scores_as_filled=True)


def estimator_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """An estimator of 0.1 kept a model that whitened, if the estimator did."""
    model = fields.get("model")
    return fields | {"model": model.whitened(False)} if model and model.whiten else fields


def column_names(
    stored: Sequence[str], present: Sequence[str], named: Callable[[list[str]], list[str]]
) -> list[str]:
    """A model's features, by the names that `named` gives a file's columns now.

    The command of 0.1 ignored case, and so called a column "p95_1" if it came after "P95".
    """
    folded = [name.lower() for name in present]
    suffixes = (unique[len(name) :] for name, unique in zip(folded, named(folded), strict=True))
    now = {name + suffix: name for name, suffix in zip(present, suffixes, strict=True)}
    now |= {name: name for name in present}
    return [now.get(name, name) for name in stored]


def add_missing_buffers(layer: Any, safest: int) -> None:
    """A `Projection` of 0.1 has no inverse, and none before 0.4 knows the precision it needs."""
    if not hasattr(layer, "precision"):
        layer.register_buffer("precision", layer.weight.new_tensor(safest))
    for name in _INVERSE_BUFFERS:
        if not hasattr(layer, name):
            layer.register_buffer(name, None)


def match_buffers(layer: Any, state: dict[str, Any], prefix: str, safest: int) -> None:
    """Let such a state load, and leave the layer what it lacks only if it is the same map."""
    if prefix + "weight" not in state:
        return
    is_own = all(
        _is_close(state.get(prefix + name), getattr(layer, name)) for name in ("weight", "shift")
    )
    precision = layer.precision if is_own else state[prefix + "weight"].new_tensor(safest)
    state.setdefault(prefix + "precision", precision)
    for name in _INVERSE_BUFFERS:
        own, saved = getattr(layer, name), state.get(prefix + name)
        if saved is not None and own is None:
            setattr(layer, name, layer.weight.new_empty(saved.shape))
        elif saved is None and own is not None and is_own:
            state[prefix + name] = own  # torch passes a copy of the caller's dict.
        elif saved is None:
            setattr(layer, name, None)


def _is_close(saved: Any, own: Any) -> bool:
    """Whether two buffers come from one model, though one may have been rounded to float32."""
    if saved is None or saved.shape != own.shape or saved.is_meta or own.is_meta:
        return False
    return bool(saved.to(own).allclose(own, rtol=2.0**-22, atol=0))
