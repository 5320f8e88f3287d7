"""The templates. A report extends "page.html", which holds the stylesheet, and may import "charts.html"."""

from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from transsmap_shared.thresholds import FEW_EVENTS, FEW_PEOPLE
from transsmap_shared.wording import counted, number, plain


@cache
def templates(*packages: str) -> Environment:
    """This package's templates, and those in the `templates` folder of each of `packages`."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in (*packages, "transsmap_coordinator.report")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "number": lambda value, digits=3: _with_minus(number(value, digits)),
        "change": lambda share: _with_minus(f"{share:+.1%}"),
        "percent": lambda share: f"{share:.1%}",
        "minus": _with_minus,
        "counted": counted,
        "plain": plain,
    }
    environment.globals |= {"FEW_PEOPLE": FEW_PEOPLE, "FEW_EVENTS": FEW_EVENTS}
    return environment


def _with_minus(figure: str) -> str:
    return figure.replace("-", "−")
