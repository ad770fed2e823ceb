"""How a converted model's answers are read, whichever version stored it."""

from __future__ import annotations

from dataclasses import replace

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
