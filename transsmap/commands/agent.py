"""transsmap agent ...: a data owner's commands."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from transsmap.commands.common.outputs import check_outputs, deliver, refuse_overwriting
from transsmap.commands.common.services import Expires, add_backup_commands, add_token_commands, print_token
from transsmap.commands.common.terminal import next_command, next_release, show, tell, working
from transsmap_shared.errors import ConfigError, DisclosureError, TranssmapError

if TYPE_CHECKING:
    from transsmap_agent.config import SiteConfig, StudySettings
    from transsmap_agent.publishing.draws import Draw
    from transsmap_agent.publishing.restoring import AgentKeeper
    from transsmap_agent.publishing.state import State
    from transsmap_shared.study import Study

app = typer.Typer(help="Release this site's coefficients, and control who reads them.", no_args_is_help=True)

Config = Annotated[Path, typer.Argument(metavar="CONFIG", help="The site's site.toml.")]
Only = Annotated[str | None, typer.Option("--study", metavar="NAME", help="Only the study of this name.")]


@app.command()
def release(
    config: Config,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the signed release here.")] = None,
    only: Only = None,
    amend: Annotated[
        bool,
        typer.Option("--amend", help="Spend budget on a new draw, although under 50 people are new."),
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be released, and stop.")] = False,
) -> None:
    """Make a signed release, and charge it to the outcome's privacy budget."""
    site, state = _open(config)
    studies = site.load_studies(only)
    if out and len(studies) > 1:
        raise ConfigError("--out takes one release, and this site has several studies. Add --study NAME.")
    if out:
        refuse_overwriting(out, [config, *site.own_files()])
    withdrawn = {name for name, each in state.published().items() if each.withdrawn}
    failed = False
    for study, settings in studies:
        if len(studies) > 1 and study.name in withdrawn:
            tell(f"{study.name}: withdrawn, and left so. To publish it again, name it with --study.")
            continue
        try:
            document = _release(site, state, study, settings, amend=amend, dry_run=dry_run)
        except TranssmapError as error:  # the other studies still get their turn
            tell(f"Error: {study.name}: {error}")
            failed = True
            continue
        if document:
            deliver(document, out, private=False)
        if document and out:
            tell(f"Wrote {out}.")
    chosen = ("--study", only) if only else ()
    if failed:
        next_command("check", config, after="mend that")
    elif dry_run:
        next_release(config, site, *chosen)
    elif any(settings.push for _, settings in studies):
        next_command("agent push", config, *chosen)
    elif site.is_served:
        next_command("agent serve", config, after="see that the agent is not running yet")
    else:
        after = f"send {out or 'the release'} to the study's lead, wait for network.json,"
        next_command("fit", config, *chosen, "--sources", "network.json", "--out", "model.json", after=after)
    raise typer.Exit(failed)


@app.command()
def serve(config: Config) -> None:
    """Hand the stored releases to readers with a token. Makes a study's first release if it has none."""
    from transsmap_agent.config import SiteConfig
    from transsmap_agent.publishing.server import serve as serve_site

    serve_site(SiteConfig.load(config))


@app.command()
def push(config: Config, only: Only = None) -> None:
    """Send each release and validation, or a withdrawal, to the coordinators that 'push' lists. Makes no release."""
    from transsmap_agent.publishing.pushing import push as push_releases

    site, state = _open(config)
    with working("Pushing"):
        pushes = push_releases(site, state, only)
    for each in pushes:
        tell(f"Error: {each}") if each.problem else show(str(each))
    raise typer.Exit(any(each.problem for each in pushes))


@app.command()
def withdraw(
    config: Config,
    only: Only = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a signed withdrawal, for the lead.")] = None,
) -> None:
    """Stop serving a release, and tell readers so when they next ask."""
    site, state = _open(config)
    check_outputs([out], [config, *site.own_files()])
    withdrawn = state.withdraw(only)
    show(f"The release of {withdrawn.study} is withdrawn. A copy sent as a file is not recalled.")
    if out:
        ((*_, document),) = state.outgoing(withdrawn.study)
        deliver(document, out, private=False)
        tell(f"Send {out} to the lead. In the folder of releases, it takes this site out of the next network.")
    else:
        tell("If the release went to a lead as a file, run this again with --out FILE, and send them that.")
    _remind_to_push(site)


@app.command()
def token(
    config: Config,
    reader: Annotated[str, typer.Argument(help="Who the token is for, as the audit log will name them.")],
    expires: Expires = None,
    only: Only = None,
) -> None:
    """Print a new token, once. Only its hash is kept."""
    from transsmap_shared.service.tokens import parse_expiry

    site, state = _open(config)
    study = None if only is None else site.load_studies(only)[0][0].name
    state.tokens.issue(reader, expires=parse_expiry(expires), study=study, hand_over=print_token)


add_token_commands(app, lambda config: _open(config)[1].tokens, "study")


@app.command()
def audit(
    config: Config,
    anchor: Annotated[
        str | None,
        typer.Option(metavar="HASH", help="A hash noted earlier, which must still be in the chain."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object an entry, with its hash.")] = False,
) -> None:
    """Show the audit log, verify its hash chain, and check that the state agrees with it."""
    from transsmap_agent.publishing.audit import START

    count, last = 0, START
    for entry in _keeper(config).audited(anchor):
        show(json.dumps(entry._asdict()) if as_json else str(entry))
        count, last = entry.number, entry.hash
    tell(f"Verified: the chain is intact. Entries: {count:,}. Newest hash, to keep for --anchor: {last}")


@app.command()
def key(
    config: Config,
    rotate: Annotated[bool, typer.Option("--rotate", help="Replace the key, and sign again with it.")] = False,
) -> None:
    """Print the public key that this site's releases are signed with."""
    from transsmap_shared.release.signing import key_fingerprint

    site, state = _open(config)
    if rotate:
        state.rotate_key()
        tell("The key is replaced. Coordinators refuse this site until its public_key is set to the new one.")
        _remind_to_push(site)
    show(state.public_key())
    tell(f"Its fingerprint, which `transsmap network` shows the lead, is {key_fingerprint(state.public_key())}.")


@app.command()
def budget(
    config: Config,
    forgotten: Annotated[
        list[float] | None,
        typer.Option(metavar="EPSILON", help="Enter a draw that a restore forgot. May be repeated."),
    ] = None,
    only: Only = None,
    confirm: Annotated[
        bool, typer.Option("--confirm", help="After a restore, state that nothing more was spent.")
    ] = False,
) -> None:
    """Show the privacy budget that is spent and left."""
    from transsmap_agent.privacy import Budget
    from transsmap_agent.publishing import ledger
    from transsmap_agent.publishing.snapshot import name_marks
    from transsmap_agent.publishing.summary import describe_account

    site, state = _open(config)
    studies = site.load_studies(only)
    if forgotten and len(studies) > 1:
        raise ConfigError("--forgotten is for one study, and this site has several. Add --study NAME.")
    outcomes = [(study.outcome.column, name_marks(study, settings)) for study, settings in studies]
    with state.database.write() as db:
        study, settings = studies[0]
        for epsilon in forgotten or ():
            kind, rho = site.protection(settings).kind(study), Budget.of(epsilon, settings.delta).rho
            ledger.charge(db, study, name_marks(study, settings), kind, rho, forgotten=True)
        if confirm:
            ledger.confirm(db)
        found, total = ledger.accounts(db, site.cap, outcomes), ledger.account(db, None, site.cap)
    for outcome, account in found:
        show(describe_account(outcome, account))
    show(describe_account("Total over all outcomes, for a person who is in each", total, capped=False))
    if total.doubt:
        tell(f"Warning: {total.doubt}")


def _keeper(config: Path) -> "AgentKeeper":
    from transsmap_agent.config import SiteConfig
    from transsmap_agent.publishing.restoring import AgentKeeper

    return AgentKeeper(SiteConfig.load(config))


add_backup_commands(app, _keeper)


def _open(config: Path) -> tuple["SiteConfig", "State"]:
    from transsmap_agent.config import SiteConfig
    from transsmap_agent.publishing.state import State

    site = SiteConfig.load(config)
    return site, State(site.state)


def _release(
    site: "SiteConfig", state: "State", study: "Study", settings: "StudySettings", *, amend: bool, dry_run: bool
) -> bytes | None:
    from transsmap_agent.publishing.draws import Subject, plan_release
    from transsmap_agent.publishing.summary import describe

    with state.releasing():
        try:
            with working(f"Fitting {study.name}"):
                draw = plan_release(Subject.read(site, study, settings), state, amend=amend)
        except DisclosureError:
            if not dry_run:
                state.record("release refused", study=study.name)
            raise
        (show if dry_run else tell)(describe(draw))
        if not goes_ahead(draw, dry_run=dry_run):
            return None
        with working(f"Releasing {study.name}"):
            document = draw.release(state)
    tell(f"{study.name}: the {'stored' if draw.stored else 'new'} release is signed, and ready for its readers.")
    return document


def goes_ahead(draw: "Draw", *, dry_run: bool) -> bool:
    """At a terminal, ask before budget is spent."""
    if dry_run:
        tell("This was a dry run: nothing was released.")
    elif not draw.stored and sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
        with redirect_stdout(sys.stderr):  # a prompt must not end up in the redirected release
            typer.confirm("A release cannot be unmade. Make it?", abort=True)
    return not dry_run


def _remind_to_push(site: "SiteConfig") -> None:
    if any(each.push for each in site.studies):
        tell("Run `transsmap agent push` to send it.")
