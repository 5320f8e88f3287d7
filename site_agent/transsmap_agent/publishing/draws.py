"""The one way in which anything comes out of a site's rows: see its cost, charge it, draw it, store it and sign it.

Hold `State.releasing` from `ask` to `Draw.make`, so that no other command asks against the same history.
"""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, cast

from transsmap_agent.config import SiteConfig, StudySettings
from transsmap_agent.disclosure.people import require_person
from transsmap_agent.kinds import Kind, Prepared
from transsmap_agent.publishing import audit, history, ledger
from transsmap_agent.publishing.history import Drawn, Record
from transsmap_agent.publishing.snapshot import Snapshot
from transsmap_agent.publishing.state import State, offered, publish
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.data.figures import refusal, stopping
from transsmap_shared.errors import DisclosureError, TableError
from transsmap_shared.release.wire import Release
from transsmap_shared.study import Study
from transsmap_shared.table import Table
from transsmap_shared.thresholds import MANY_PEOPLE
from transsmap_shared.wording import counted


@dataclass(frozen=True)
class Subject:
    """The rows that a draw is made from, and the owner's settings for them."""

    config: SiteConfig
    settings: StudySettings
    data: Dataset

    @classmethod
    def read(cls, config: SiteConfig, study: Study, settings: StudySettings, table: Table | None = None) -> Self:
        """Read the table of one of the config's studies, and make the owner's checks on it."""
        table = table or settings.table()
        data = config.protection(settings).load(study, table)
        if not settings.one_row_per_person:
            require_person(study, table)
        return cls(config, settings, data)

    @property
    def study(self) -> Study:
        return self.data.study

    def audited(self, message: Drawn) -> dict[str, audit.Detail]:
        """Names and settings. No count, and no reason for withholding, since those come from the rows."""
        study, values = self.study, message.coefficients if isinstance(message, Release) else {}
        roles = {name: variable.role for name, variable in study.variables.items()}
        rules = {**self.config.rules.model_dump(), "exact": isinstance(message, Release) and message.kind == "exact"}
        return {
            "outcome": study.outcome.column,
            "columns": {**roles, **({study.id: "id"} if study.id else {})},
            "read_from": self.settings.columns,
            "derive": self.settings.derive or None,
            "where": self.settings.where,
            "one_row_per_person": self.settings.one_row_per_person,
            "rules": message.privacy.model_dump() if message.privacy else rules,
            "withheld": [name for name, value in values.items() if value is None],
        }


@dataclass(frozen=True)
class Draw:
    """A draw that the ledger allows, and that is not yet made. `ask` gives one."""

    subject: Subject
    kind: Kind
    rho: float
    """The most that it can cost."""
    snapshot: Snapshot
    account: ledger.Account
    """The outcome's budget before it."""
    stored: Record | None = None
    """The answer that these rows already gave, which costs nothing again."""
    prepared: Prepared | None = None
    """From `plan_release`, unless the release is stored."""

    def release(self, state: State) -> bytes:
        """Make the release that was planned, serve it from now on, and return its signed bytes."""
        return self.make(state, lambda: cast(Prepared, self.prepared).release(self.subject.config.site))

    def make(self, state: State, draw: Callable[[], Drawn]) -> bytes:
        """The signed message: the stored one, or else what `draw` gives.

        The charge is on disk before any noise exists, so a crash can waste budget and never give it back.
        """
        subject, entry = self.subject, None
        if self.stored:
            message = self.stored.message.model_copy(update={"site": subject.config.site, "study": subject.study.name})
            kind = "stored" if message.study == self.stored.message.study else "renamed"
        else:
            with state.database.write() as db:
                entry = ledger.charge(db, subject.study, self.snapshot.marks, self.kind, self.rho)
            message, kind = draw(), self.kind
        with state.database.write() as db:
            if entry and message.privacy:
                ledger.settle(db, entry, message.privacy.rho)
            if kind != "stored":
                history.add(db, kind, Record(message, self.snapshot))
            if isinstance(message, Release):
                return publish(db, message, kind, **subject.audited(message))
            audit.append(db, "validation", study=message.study, release=message.id, **subject.audited(message))
            return offered(db, message)


def plan_release(subject: Subject, state: State | None, *, amend: bool = False) -> Draw:
    """What may be released, or DisclosureError. Writes nothing and spends no budget."""
    study, protection = subject.study, subject.config.protection(subject.settings)
    draw = ask(state, subject, protection.kind(study), protection.rho, protection.question(study), amend=amend)
    return draw if draw.stored else replace(draw, prepared=protection.prepare(subject.data))


def ask(state: State | None, subject: Subject, kind: Kind, rho: float, question: object, *, amend: bool) -> Draw:
    """Find whether a draw is stored already, and if not, whether the ledger allows it. Nothing is written.

    Parameters
    ----------
    state
        The site's state, or None for a site that has no history yet.
    subject
        The rows.
    kind
        The kind of release, or "validation".
    rho
        The most that the draw can cost.
    question
        All that shapes the answer besides the rows and the study's terms, as JSON can hold it.
    amend
        The owner's word that a draw is wanted although few people are new.

    Returns
    -------
    Draw
        With its cost and the outcome's account, for the owner to see first.

    Examples
    --------
    >>> with state.releasing():
    ...     draw = ask(state, subject, "validation", 0.08, network.id, amend=False)
    ...     document = draw.make(state, lambda: tally(subject.data, network))
    """
    now = Snapshot.of(subject.data, subject.settings, question, state.digest_key() if state else secrets.token_bytes())
    earlier, account = [], ledger.Account(subject.config.cap)
    if state:
        with state.database.read() as db:
            marks = history.all_marks(db, now.marks)
            earlier = history.of_outcome(db, marks, validations=kind == "validation")
            account = ledger.account(db, marks, account.cap)
    draw = Draw(subject, kind, rho, now, account)
    if stored := _stored(draw, earlier, amend):
        return replace(draw, stored=stored)
    if far := stopping(subject.study, subject.data.map, subject.settings.confirmed):
        raise TableError(refusal(far, subject.settings))
    if kind == "exact" and earlier:
        raise DisclosureError(
            f"Only an outcome's first release may be exact, and this one has had its first ({earlier[0]}). "
            "Remove 'exact' from this study in site.toml."
        )
    account.require(kind, rho, subject.settings.delta)
    if not amend:
        _require_cause(draw, earlier)
    return draw


def _stored(draw: Draw, earlier: list[Record], amend: bool) -> Record | None:
    """What these rows gave for this question. Other figures alone make no new draw, unless the owner asks for one."""
    now, name = draw.snapshot, draw.subject.study.name
    same = [each for each in earlier if (each.snapshot.recipe, each.snapshot.content) == (now.recipe, now.content)]
    if draw.kind == "exact":
        same = [each for each in same if isinstance(each.message, Release) and each.message.kind == "exact"]
    elif amend:
        same = [each for each in same if each.snapshot.figures == now.figures]
    if draw.kind == "validation":
        same = [each for each in same if each.message.study == name]
    best = max(same[::-1], key=lambda r: (r.message.study == name, r.snapshot.figures == now.figures), default=None)
    if best and best.message.study != name and not amend:
        raise DisclosureError(
            f"These rows and terms were already released as the study {best.message.study!r}. Restore that "
            "name, or run again with --amend to publish the same coefficients under the new one."
        )
    return best


def _require_cause(draw: Draw, earlier: list[Record]) -> None:
    """So that a timer can neither spend the budget on the same people nor end their guarantee."""
    if draw.kind in ledger.UNPROVEN and draw.account.draws and draw.account.proven:
        raise DisclosureError(
            f"Every draw of this outcome so far was differentially private, and one that is {draw.kind} would end "
            "that lifetime guarantee. Keep it private, or run again with --amend."
        )
    nearest = min(earlier, key=lambda record: draw.snapshot.new_since(record.snapshot), default=None)
    if nearest and (new := draw.snapshot.new_since(nearest.snapshot)) < MANY_PEOPLE:
        what = "validation" if draw.kind == "validation" else "release"
        raise DisclosureError(
            f"An earlier {what} of this outcome ({nearest}) had nearly the same people: "
            f"{counted(new, 'is', 'are')} new since. Another draw would spend up to ρ = {draw.rho:.4f} of the "
            f"{draw.account.left:.4f} that is left. Wait for {MANY_PEOPLE} new people, or run again with --amend."
        )
