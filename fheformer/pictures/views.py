"""A converted model in HTML, for Jupyter and `inspect --html`. It has no script or link."""

from __future__ import annotations

import jinja2

from fheformer.convert.schedule.timing import seconds_per_work
from fheformer.ir.native import choose_threads
from fheformer.ir.tasks import GENERATION
from fheformer.pictures import charts
from fheformer.runtime.execution.footprints import run_bytes
from fheformer.storage.model_files import ServerModel
from fheformer.storage.record import format_share
from fheformer.system.memory import format_size

# Names and labels come from a checkpoint, so everything is escaped.
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__, "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(size=format_size, share=format_share, number=charts.format_number)


def render(
    template: str, model: ServerModel, threads: int | None = None, unit: float | None = None
) -> str:
    """page.html is a whole page, and view.html a fragment that takes its page's colours.

    `unit` is the seconds for one unit of work on so many threads, if it is measured already.
    """
    threads = choose_threads(threads)
    unit = unit or seconds_per_work(model.info.recipe, threads)
    return _TEMPLATES.get_template(template).render(
        info=model.info,
        decoder=model.info.task == GENERATION,
        threads=threads,
        memory=run_bytes(model.info.forecast, model.info.recipe, threads),
        seconds=model.info.forecast.work * unit,
        levels=charts.levels(model.stages.start),
        layers=charts.layer_costs(model, unit),
        domains=charts.domains(model.record),
        errors=charts.errors(model.record),
    )
