"""transsmap agent validate"""

from pathlib import Path
from typing import Annotated

import typer

from transsmap.commands.agent import Config, Only, goes_ahead
from transsmap.commands.common.outputs import check_outputs, deliver
from transsmap.commands.common.terminal import next_command, tell, working
from transsmap_shared.errors import ConfigError, TranssmapError

_HOLDS = (
    "It holds a count of people, their outcomes by group of predictions, and sums of each shared column and its gaps.\n"
    "  All have noise: differential privacy by person, at ε = {0.epsilon:g}, δ = {0.delta:g}."
)


def validate(
    config: Config,
    network: Annotated[
        Path | None, typer.Argument(metavar="[NETWORK]", help="The lead's network.json. By default, the hub's.")
    ] = None,
    only: Only = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the signed validation release here.")] = None,
    amend: Annotated[
        bool, typer.Option("--amend", help="Spend budget on another model, although under 50 people are new.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what it would cost, and stop.")] = False,
) -> None:
    """Score the network model, rebuilt without this site, on this site's rows, and release a few noisy sums."""
    from transsmap.sites import Member
    from transsmap.validating import Trial, budget_within
    from transsmap_agent.disclosure.people import require_size
    from transsmap_agent.privacy import DEFAULT_BUDGET
    from transsmap_agent.publishing.draws import Subject, ask
    from transsmap_agent.publishing.state import State
    from transsmap_agent.publishing.summary import describe_cost
    from transsmap_coordinator.model.fitted import FittedModel
    from transsmap_coordinator.validation.scoring import validate as score
    from transsmap_shared.table import for_proof

    model = FittedModel.load(network) if network else Member.load(config, only).fetch()
    member = Member.load(config, only, study=model.study.name)
    if not member.agent:
        raise ConfigError(f"{config} is not a site.toml. Give the config that this site releases with.")
    check_outputs([out], [config, network, *member.own_files()])
    site, settings = member.agent
    state, study = State(site.state), settings.load_study()
    budget = budget_within(settings.budget() or DEFAULT_BUDGET)
    with state.releasing():
        with working("Rebuilding the network model without this site"):
            trial = Trial.of(study, model, site.site, state.public_key())
            subject = Subject.read(site, study, settings, rows := for_proof(settings.table()))
            require_size(data := subject.data, site.rules, proven=True)
            if data.incomplete and not study.impute:  # a row that lacks only a predictor is scored too
                data = site.protection(settings).load(study.with_keys(impute=True), rows)
        draw = ask(state, subject, "validation", budget.rho, trial.validates, amend=amend)
        head = f"{study.name}: a validation release for the network model {trial.validates}."
        tell("\n  ".join([head, _HOLDS.format(budget), *describe_cost(draw)]))
        if not goes_ahead(draw, dry_run=dry_run):
            return
        document = draw.make(state, lambda: trial.draw(data, budget, site.site))
    deliver(document, out, private=False)
    try:
        table = settings.table()
        table.layout = member.layout_for(trial.model.study)
        tell(f"\nThese exact figures stay at this site, and are not in the release.\n\n{score(trial.model, table)}")
    except TranssmapError as error:
        tell(f"\nThe release is made, but there are no exact figures to show beside it. {error}")
    if settings.push:
        next_command("agent push", config)
    elif out:
        tell(f"\nSend {out} to the lead, for the folder of releases.")
