"""Making a release: first a plan that the owner can look at, then the deed. Hold `State.releasing` across both."""

from dataclasses import dataclass

from transsmap_agent.config import SiteConfig, StudySettings
from transsmap_agent.kinds import Prepared
from transsmap_agent.publishing.draws import Draw, Subject, ask
from transsmap_agent.publishing.state import State
from transsmap_shared.errors import DisclosureError
from transsmap_shared.release.wire import Release
from transsmap_shared.study import Study


@dataclass(frozen=True)
class Plan:
    draw: Draw
    prepared: Prepared | None
    """None where the release is stored already."""

    def carry_out(self, state: State) -> bytes:
        """Charge, draw and store the release, serve it from now on, and return its signed bytes."""
        return self.draw.make(state, self._release)

    def _release(self) -> Release:
        assert self.prepared
        return self.prepared.release(self.draw.subject.config.site)


def plan_release(subject: Subject, state: State | None, *, amend: bool = False) -> Plan:
    """What may be released, or DisclosureError. Writes nothing and spends no budget."""
    study, protection = subject.study, subject.protection
    draw = ask(state, subject, protection.kind(study), protection.rho, protection.question(study), amend=amend)
    return Plan(draw, None if draw.stored else protection.prepare(subject.data))


def release_if_first(config: SiteConfig, state: State, study: Study, settings: StudySettings) -> None:
    """For a service that is starting. A restart must never make a second release, or a second draw."""
    if study.name in state.published():
        return
    with state.releasing():
        if study.name in state.published():  # another command was making it
            return
        if (plan := plan_release(Subject.read(config, study, settings), state)).draw.account.draws:
            raise DisclosureError(
                "This site has released this outcome before, or spent budget on it, and only "
                "`transsmap agent release` makes a further release."
            )
        plan.carry_out(state)
