"""Who the patients were: the table that a paper gives first, from the noisy sums of the validation releases."""

from collections.abc import Iterator, Sequence

import numpy as np

from transsmap_coordinator.consortium.tallies import horizon_of, lines_of
from transsmap_coordinator.evidence.uncertainty import NORMAL_WIDTH, Estimate
from transsmap_shared.release.validation import ValidationRelease
from transsmap_shared.settings import Settings
from transsmap_shared.study import Study
from transsmap_shared.thresholds import FEW_PEOPLE


class Described(Settings):
    """One column, over everyone who has the outcome. The intervals are for the noise alone."""

    column: str
    gaps: Estimate | None
    mean: Estimate | None = None
    """Of a number. Under `transform = "log"`, it is the geometric mean."""
    shares: dict[str, Estimate | None] | None = None
    """Of a category's levels, among those who have a value."""


def describes(release: ValidationRelease, study: Study) -> bool:
    """Whether its sums have the shape that the study gives them. A site's software may be at fault, or hostile."""
    lines = lines_of(study)
    numbers = {name for name in lines if not study.linear[name].levels}
    kind = (release.plan.horizon is not None, release.plan.clips is None)
    return (
        {name: len(sums) for name, sums in release.patients.items()} == lines
        and release.plan.scales.keys() == numbers
        and kind == (timed := horizon_of(study) is not None, timed or study.outcome.binary)
    )


def described(study: Study, releases: Sequence[ValidationRelease]) -> Iterator[Described]:
    """Each person counts once. The releases have one plan, and describe the study's shared columns."""
    people = max(sum(each.people for each in releases), FEW_PEOPLE)
    of_people, _, of_sums = np.square([each.noise for each in releases]).sum(axis=0)
    unit = np.sqrt(len(releases[0].patients))  # which brought a person's whole description to length 1

    def ratio(part: float, whole: float, of_whole: float) -> tuple[float, float]:
        """With its half-width. It has none where the noise could hide all the whole."""
        error = np.sqrt(unit**2 * of_sums + min(abs(part / whole), 1) ** 2 * of_whole) / whole
        return part / whole, NORMAL_WIDTH * error if whole**2 > of_whole else np.nan

    for name in releases[0].patients:
        declared, (gaps, *sums) = study.linear[name], unit * np.sum([each.patients[name] for each in releases], axis=0)
        lines = [ratio(part, max(people - gaps, 1), of_people + unit**2 * of_sums) for part in sums]
        value, width, missing = *lines[0], Estimate.around(*ratio(gaps, people, of_people), (0, 1))
        if declared.levels:
            lines = [((1 + side * value) / 2, width / 2) for side in (-1, 1)] if len(lines) == 1 else lines
            excess = (sum(share for share, _ in lines) - 1) / len(lines)  # which only the noise can have put there
            found = [Estimate.around(share - excess, width, (0, 1)) for share, width in lines]
            shares = dict(zip(sorted(declared.levels), found, strict=True))
            yield Described(column=name, gaps=missing, shares={level: shares[level] for level in declared.levels})
            continue
        centre, reach = releases[0].plan.scales[name]
        mean = Estimate.around(centre + reach * value, reach * width, (centre - reach, centre + reach))
        if mean and declared.transform:
            mean = mean.map(lambda log: np.exp(min(log, 700)))
        yield Described(column=name, gaps=missing, mean=mean)
