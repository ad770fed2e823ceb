"""How a converted model's answers are read, whichever version stored it."""

from __future__ import annotations

from dataclasses import replace

from fheformer.errors import FormatError
from fheformer.runtime.generation.picks import BLUR
from fheformer.runtime.storage.model_files import ClientModel


def with_rounding(model: ClientModel) -> ClientModel:
    """Work the grids out anew, so that no model file can make one too fine for its key."""
    info = model.info
    tolerance, features = info.self_check.tolerance, info.normalize or info.pooling is not None
    stages = {
        name: wiring.rounded(info.parameters, BLUR if name == "pick" else tolerance)
        for name, wiring in model.stages.items()
    }
    wiring = model.wiring.rounded(info.parameters, tolerance, features)
    return replace(model, wiring=wiring, stages=stages)


def require_every_label(model: ClientModel) -> None:
    """Version 0.1 had a multi-label model's server pick one label, which answers nothing."""
    info, wiring = model.info, model.wiring
    several = info.multi_label or (info.score_function == "sigmoid" and len(info.labels) > 1)
    if wiring.decides and several and not wiring.each_label:
        raise FormatError(
            "this multi-label model was converted to give its best label alone, and not all that "
            "apply: convert it again with --output-type label"
        )
    if wiring.each_label and not info.multi_label:
        raise FormatError("this model misstates its labels: convert it again")
