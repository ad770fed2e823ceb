"""How a converted model's answers are read."""

from __future__ import annotations

from dataclasses import replace

from fheformer.errors import FormatError
from fheformer.runtime.generation.picks import BLUR
from fheformer.storage.model_files import ClientModel


def with_rounding(model: ClientModel) -> ClientModel:
    """Work the grids out anew, so that no model file can make one too fine for its key."""
    info = model.info
    tolerance, features = info.self_check.tolerance, info.normalize or info.pooling is not None
    stages = {
        name: wiring.rounded(info.recipe, BLUR if name == "pick" else tolerance)
        for name, wiring in model.stages.items()
    }
    wiring = model.wiring.rounded(info.recipe, tolerance, features)
    return replace(model, wiring=wiring, stages=stages)


def require_every_label(model: ClientModel) -> None:
    """A server that picks one label of a multi-label model answers nothing."""
    info, wiring = model.info, model.wiring
    if wiring.decides and info.multi_label and not wiring.each_label:
        raise FormatError(
            "this multi-label model was converted to give its best label alone, and not all that "
            "apply: convert it again with `output_type='label'`"
        )
    if wiring.each_label and not info.multi_label:
        raise FormatError("this model misstates its labels: convert it again")
