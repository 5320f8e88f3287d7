"""The model's equation as Markdown."""

from collections.abc import Iterator

from transsmap_coordinator.report.edition import BLURRED, Edition
from transsmap_coordinator.report.equation import Equation
from transsmap_coordinator.report.summary import predicted
from transsmap_shared.wording import Block, Heading, in_markdown


def as_markdown(edition: Edition) -> str:
    """Who may read the page, what made the model, the equation, and what is left out."""
    return in_markdown(f"The model {edition.model.study.name}", _blocks(edition))


def _blocks(edition: Edition) -> Iterator[Block]:
    model = edition.model
    sources = [(each.paper and each.paper.citation) or each.site for each in edition.used]
    place, date = f" at {model.site}" * bool(model.site), f" on {model.date}" * bool(model.date)
    if not edition.public:
        yield model.notice.replace("`", "'")
    yield (
        f"It predicts {predicted(model.study)}."
        + f" It was fitted{place}{date} to {model.evidence.counts.words}, by Trans-SMAP (method {model.method})."
        * bool(model.rows)
        + f" It borrows coefficients from {'; '.join(sources)}." * bool(sources)
        + f" It was made with transsmap {model.version}."
    )
    yield model.evidence.verdict.sentence.replace("`", "'")
    yield from model.network.notes if model.network else ()
    yield from [BLURRED] * model.evidence.blurred
    yield Heading("Equation")
    yield from () if edition.public else model.layout.expects(model.study)  # a `where` may name people
    yield from Equation(edition, intervals=True).blocks()
    if edition.omissions:
        yield Heading("Left out")
        yield from edition.omissions
