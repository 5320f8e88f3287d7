"""What the owner is told before a release is made. It holds counts, so it is for their terminal only."""

from transsmap_agent.kinds import Prepared, way_to_the_proof
from transsmap_agent.privacy import epsilon_of
from transsmap_agent.publishing.draws import Draw
from transsmap_agent.publishing.ledger import UNPROVEN, Account
from transsmap_shared.release.wire import Release
from transsmap_shared.rounding import significant
from transsmap_shared.study import Study
from transsmap_shared.table import Layout
from transsmap_shared.wording import counted, plain

MAX_ROW_NUMBERS = 20

_NO_PROOF = "no lifetime proof, since a blurred or exact release has none"
_SHARED_BASELINE = 'With baseline = "shared", the other members see this site\'s adjusted outcome rate, with noise.'

_ROLES = {
    "outcome": "Outcome",
    "time": "Time to the event",
    "entry": "Time of entry",
    "exposure": "Exposure",
    "linear": "Shared linear columns",
    "local": "Local columns, never shared",
    "smooth": "Smooth columns, never shared",
    "id": "Each row's person (id)",
}


def describe(draw: Draw) -> str:
    """What `agent release` is about to do."""
    data, lines = draw.subject.data, []
    if prepared := draw.prepared:
        people = f" of {data.people:,} people" if data.people != data.n else ""
        head = f"{'an' if prepared.kind == 'exact' else 'a'} {prepared.kind} release from {data.n:,} rows{people}."
        if data.incomplete:
            lines.append(f"Rows left out for a missing value: {data.incomplete:,}.{data.remedy}")
        withheld = prepared.found.withheld if prepared.found else {}
        lines += [*(f"Withheld {plain(name)}: {why}." for name, why in withheld.items()), *describe_kind(prepared)]
    else:
        head = "no new release."
    columns = describe_columns(data.study, draw.subject.settings)
    return "\n  ".join([f"{data.study.name}: {head}", *columns, *lines, *describe_cost(draw)])


def describe_kind(prepared: Prepared) -> list[str]:
    """How a release is protected, what it is worth, and what it shows of the site."""
    study, budget, found = prepared.data.study, prepared.budget, prepared.found
    rows_worth = round(significant(max(prepared.worth, 1), 2))
    worth = f"It is about as precise as a fit to {counted(rows_worth, 'row')} without noise."
    if found is None:
        lines = [
            f"It is private: differential privacy by person, at ε = {budget.epsilon:g}, δ = {budget.delta:g}.",
            worth,
        ]
    elif found.exact:
        rows = ", ".join(map(str, found.dropped[:MAX_ROW_NUMBERS])) + ", …" * (len(found.dropped) > MAX_ROW_NUMBERS)
        lines = [f"Left out as so extreme that a release would reveal them: rows {rows}."] if rows else []
        lines.append("It is exact: it has no noise, and no proof.")
    else:
        lines = ["It is blurred: it has noise and the rules on cells, but no proof.", worth, way_to_the_proof(study)]
    if study.baseline == "shared":
        lines.append("Only a private release shares its baseline, so this one does not." if found else _SHARED_BASELINE)
    return lines


def describe_cost(draw: Draw) -> list[str]:
    """What a draw takes from its outcome's lifetime budget, and what that leaves."""
    account, stored = draw.account, draw.stored
    if stored:
        kind = stored.message.kind if isinstance(stored.message, Release) else "validation"
        lines = [f"The same rows and terms give the stored release of {stored.message.date} ({kind}), at no cost."]
        if stored.snapshot.figures != draw.snapshot.figures and draw.kind in ("private", "validation"):
            lines.append("It was made before the study had these figures. To draw one with them, add --amend.")
        return lines
    left = account.left - draw.rho
    lines = [
        f"It spends {'up to ' * (draw.kind == 'private')}ρ = {draw.rho:.4f} of the {account.left:.4f} that is left of "
        f"this outcome's lifetime budget. The other {left:.4f} pays for {int(left / draw.rho)} more like it."
    ]
    return lines + [f"The outcome then has {_NO_PROOF}."] * (draw.kind in UNPROVEN or not account.proven)


def describe_columns(study: Study, layout: Layout) -> list[str]:
    """The outcome and every other column read, by role, with the table's own name where that differs."""
    roles = {name: str(each.role) for name, each in study.variables.items()} | ({study.id: "id"} if study.id else {})
    roles |= {name: "entry" for name in roles if name == study.outcome.entry}
    named: dict[str, list[str]] = {role: [] for role in _ROLES}
    for name, role in roles.items():
        own = ", ".join(map(plain, layout.behind(name)))
        source = f" (derived from {own})" if layout.formula(name) else f" (read from {own})" * (own != plain(name))
        named[role].append(plain(name) + source)
    lines = [f"{_ROLES[role]}: {', '.join(names)}" for role, names in named.items() if names]
    lines += [f"Derived: {plain(name)} = {plain(text)}" for name, text in layout.derive.items()]
    return lines + ([f"Only rows where {plain(layout.where)}"] if layout.where else [])


def describe_account(title: str, account: Account, *, capped: bool = True) -> str:
    """One block of `agent budget`. A total over outcomes has no cap."""
    amounts = {"spent": account.spent} | ({"left": account.left, "cap": account.cap} if capped else {})
    lines = [f"{name:<5}  ρ = {rho:.4f} (ε = {epsilon_of(rho):.2f})" for name, rho in amounts.items()]
    return "\n  ".join([title, f"draws  {account.draws}", *lines, *[f"There is {_NO_PROOF}."] * (not account.proven)])
