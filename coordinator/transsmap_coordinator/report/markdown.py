"""The model's equation as Markdown."""

import re
from collections.abc import Iterable, Iterator

from transsmap_coordinator.report.edition import BLURRED, Edition
from transsmap_coordinator.report.equation import Block, Equation, Heading
from transsmap_coordinator.report.provenance import lenders_of
from transsmap_coordinator.report.summary import Listing, predicted
from transsmap_shared.wording import plain

_MARKUP = re.compile(r"[\\`*<>|&~#$]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]|:(?=//)|(?<=www)\.")


def as_markdown(edition: Edition) -> str:
    """Who may read the page, what made the model, the equation, and what is left out."""
    return in_markdown(f"The model {edition.model.study.name}", _blocks(edition))


def in_markdown(title: str, blocks: Iterable[Block]) -> str:
    return "\n\n".join([f"# {_text(title)}", *map(_set, blocks)]) + "\n"


def _blocks(edition: Edition) -> Iterator[Block]:
    model = edition.model
    sources = [(each.paper and each.paper.citation) or each.site for each in lenders_of(model) if each.used]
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


def _set(block: Block) -> str:
    if isinstance(block, Listing):
        lines = (map(_text, block.header), ["---"] * len(block.header), *(map(_text, row) for row in block.rows))
        return "\n\n".join(["\n".join(f"| {' | '.join(line)} |" for line in lines), *map(_text, block.notes)])
    return "## " * isinstance(block, Heading) + _text(block)


def _text(text: str) -> str:
    """Whatever might be markup gets a backslash. No line starts with a name, so none can become a list."""
    return _MARKUP.sub(r"\\\g<0>", plain(text))
