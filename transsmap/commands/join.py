"""transsmap join"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from transsmap.commands.common.outputs import refuse_overwriting
from transsmap.commands.common.table_options import Decimal, Encoding, PasswordEnv, Query, Sheet
from transsmap.commands.common.terminal import next_command, next_release, show, tell, working
from transsmap_shared.wording import counted, paragraph

LISTED_ANSWERS = 9


def join(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="The study file, or a hub's invitation.")],
    data: Annotated[str, typer.Argument(metavar="DATA", help="This site's table, or with --query its database.")],
    site: Annotated[str | None, typer.Option(metavar="NAME", help="This site's name. An invitation has it.")] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The config to write.")] = Path("site.toml"),
    sheet: Sheet = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    query: Query = None,
    password_env: PasswordEnv = None,
) -> None:
    """Match this site's table to a study, and write the site's config. Nothing is released.

    What is not certain is asked at a terminal, or else left in the config as a line that says CHOOSE.
    """
    from transsmap.joining.config_file import config_text, refuse_replacing, unpack
    from transsmap.joining.mapping import Mapping
    from transsmap_agent.config import SiteConfig
    from transsmap_shared.data.figures import beside
    from transsmap_shared.errors import ConfigError
    from transsmap_shared.files import write_atomically
    from transsmap_shared.service.hub import Invitation
    from transsmap_shared.settings import check_settings
    from transsmap_shared.study import Study
    from transsmap_shared.table import Table

    invitation = Invitation.load(study) if Invitation.is_one(study) else None
    if invitation and site not in (None, invitation.site):
        raise ConfigError(f"The invitation is for the site {invitation.site!r}. Drop --site, or ask for another.")
    if not (name := invitation.site if invitation else site):
        raise ConfigError("Give this site's name, as the other members will see it, with --site NAME.")
    table = Table(data, query=query, password_env=password_env, sheet=sheet, decimal=decimal, encoding=encoding)
    rows: dict[str, Any] = {"database": data, "query": query} if query else {"data": table.source}
    rows |= {"password_env": password_env} if password_env else {}
    check_settings(SiteConfig, {"site": name, "studies": [{"study": study, **rows}]}, "join")
    refuse_overwriting(out, [study, Path(data)])
    refuse_replacing(out)
    keys: dict[str, Any] = unpack(invitation, out) if invitation else {"study": study}

    owner = _Owner()
    mapping = Mapping(Study.load(keys["study"]), table, owner.ask)
    found = mapping.settle()
    lines = [*mapping.applied(), *mapping.undecided()]
    write_atomically(out, config_text(name, out, keys | rows, lines, answered=owner.answered).encode(), private=False)
    wrote = f"Wrote {out}, for the site {name} in the study {mapping.study.name}."
    tell("\n" * owner.answered + "\n  ".join([wrote, *mapping.applied()]))
    if found:
        show(f"\n{beside(found)}\n")
    doubts = [each for each in found if each.doubt and ("confirmed", each.column) not in mapping.keys]
    for each in doubts:
        tell(f"Warning: {each.message(mapping.layout)}")
    if invitation:
        _greet(keys["push"][0], out)
    if mapping.open:
        tell(f"No release is made until you answer {counted(len(mapping.open), 'question')} in {out}, at CHOOSE:")
        tell("\n".join(f"  {choice.question}" for choice in mapping.open.values()))
    elif not any(each.stops for each in doubts):
        _read(out)
        return next_release(out, SiteConfig.load(out))
    next_command("check", out, after=f"edit {out}")


def _read(config: Path) -> None:
    """As a release will, so that any other fault in the table shows now."""
    from transsmap.checking import jobs_from
    from transsmap_shared.errors import TableError

    try:
        with working("Reading the table"):
            data = jobs_from(config, None)[0].read()
    except TableError as error:
        raise TableError(f"{error}\nMend that in the table or in {config}, and run `transsmap check` on it.") from None
    tell(f"{data.n:,} of {data.n + data.incomplete:,} rows are usable.{data.remedy}")


def _greet(keys: dict[str, str], out: Path) -> None:
    from transsmap_agent.config import PushSettings
    from transsmap_shared.errors import TranssmapError
    from transsmap_shared.service.hub import greet
    from transsmap_shared.settings import check_settings

    try:
        with working("Calling the hub"):
            greet(check_settings(PushSettings, keys, "the invitation", folder=out.parent).peer(), deadline=10)
        tell(f"The hub at {keys['url']} has taken this site's token. Nothing else was sent.")
    except TranssmapError as error:
        tell(f"Warning: The hub at {keys['url']} was not reached. {error} `transsmap doctor` tries it again.")


class _Owner:
    """Answers questions, if there is a terminal."""

    answered = False

    def ask(self, question: str, answers: Sequence[str]) -> str | None:
        if not (answers and sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
            return None
        tell(f"\n{paragraph(question)}")
        listed, numbered = LISTED_ANSWERS, {str(number): answer for number, answer in enumerate(answers, 1)}
        while True:
            tell("\n".join(f"  {number}  {answer}" for number, answer in [*numbered.items()][:listed]))
            more = f", m for {len(answers) - listed} more" * (len(answers) > listed)
            print(f"Type a number{more}, or press Enter to decide later: ", end="", file=sys.stderr, flush=True)
            if not (reply := sys.stdin.readline().strip()):
                return None
            if reply in numbered:
                self.answered = True
                return numbered[reply]
            listed = len(answers) if reply.lower() == "m" else listed
