"""A network and its validation in sentences and tables, which the terminal, the report and the draft paper share."""

from collections.abc import Iterator

from transsmap_coordinator.consortium.findings import CALIBRATION, MEASURES, NetworkValidation
from transsmap_coordinator.consortium.pooling import FEWEST_SITES
from transsmap_coordinator.evidence.uncertainty import Estimate
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_shared.release.signing import key_fingerprint
from transsmap_shared.study import Study
from transsmap_shared.wording import Block, Listing, counted, duration, number, plain, with_unit

_MISCALIBRATED = {
    "calibration_slope": ("too extreme", "too timid"),
    "calibration_intercept": ("too high on average", "too low on average"),
}


def size_of(model: FittedModel) -> str:
    """Such as "12 sites, with about 800 people"."""
    used = [each for each in model.network.members if each.standing] if model.network else []
    people = sum(each.people or 0 for each in used)
    return counted(len(used), "site") + f", with about {people:,} people" * all(each.people for each in used)


def members(model: FittedModel) -> Listing:
    """Who took part. A site that only validated, or whose release was left out, has no share."""
    assert model.network is not None
    keys = {each.site: each.public_key for each in (*model.releases, *model.record.screened)}
    rows = {
        each.site: [
            f"{each.people:,}" if each.people else "",
            f"{each.share:.1%}",
            each.kind + ", left out" * (not each.standing),
        ]
        for each in model.network.members
    }
    for each in model.record.roll.validations if model.record.roll else ():
        keys.setdefault(each.site, each.public_key)
        rows.setdefault(each.site, ["", "", "validation only"])
    lines = [
        [plain(site), *row, key_fingerprint(key) if (key := keys.get(site)) else "unsigned"]
        for site, row in rows.items()
    ]
    note = "People are counted with noise. Confirm each key by phone: 'transsmap agent key' prints it at the site."
    return Listing(["Site", "People", "Share", "Release", "Key"], lines, 2, [note])


def performance(study: Study, found: NetworkValidation) -> Iterator[Block]:
    """It holds no site's own figures."""
    if not found.current:
        yield (
            f"This validation is of an earlier model, {plain(found.validates)}: the releases or the study's figures "
            "have changed since. It still shows how the method does at these sites, and they need not validate again."
        )
    when = f" The risk is that by {duration(found.horizon, study.outcome.unit)}." if found.horizon else ""
    yield (
        f"The model was validated at {counted(len(found.sites), 'site')}, on about {found.people:,} people. Each site "
        f"scored the model that was made without its own release.{when}"
    )
    if not found.measures.keys() >= CALIBRATION.keys():
        yield "The noise leaves too little of these few people to measure the model by. More sites must validate it."
        return
    header = ["Measure", "Pooled", "90% interval", *["SD between sites", "A new site, 90%"] * bool(found.spreads)]
    rows = [[MEASURES[name], _figure(each.value), each.span(_figure)] for name, each in found.measures.items()]
    for row, name in zip(rows, found.measures if found.spreads else (), strict=False):
        spread = found.spreads.get(name)
        row += [_figure(spread.between), spread.new_site.span(_figure)] if spread else ["", ""]
    yield Listing(header, rows, len(header) - 1, ["The intervals include the noise that protects the patients."])
    yield " ".join(_calibration(found))
    if not found.spreads:
        yield (
            f"Fewer than {FEWEST_SITES} sites are large enough for their own figures to show through the noise. So "
            "performance has no forest plot, no spread between sites, and no prediction interval for a new site."
        )


def _calibration(found: NetworkValidation) -> Iterator[str]:
    faults = [
        _MISCALIBRATED[name][found.measures[name].low > right]
        for name, right in CALIBRATION.items()
        if not found.measures[name].holds(right)
    ]
    if faults:
        yield f"The model is miscalibrated: its predictions are {' and '.join(faults)}."
    else:
        yield "Over all sites, the intervals hold a slope of 1 and an intercept of 0, as a calibrated model has."
    if found.differ:
        names = " and ".join(name.removeprefix("calibration_") for name in found.differ)
        yield (
            f"The sites differ in the calibration {names} by more than chance, so the model is miscalibrated at some "
            "of them. Each site should update it with its own rows."
        )


def patients(study: Study, found: NetworkValidation) -> Listing:
    """The paper's Table 1."""
    outcome, rows = study.outcome, [["People", f"{found.people:,}", "", ""]]

    def line(title: str, estimate: Estimate | None, gaps: Estimate | None, *, share: bool) -> list[str]:
        write = "{:.0%}".format if share else number
        figures = [write(estimate.value), estimate.span(write)] if estimate else ["", ""]
        return [title, *figures, f"{gaps.value:.0%} ({gaps.span('{:.0%}'.format)})" if gaps else ""]

    for each in found.patients:
        declared, label = study.linear[each.column], plain(study.label(each.column))
        for at, (level, share) in enumerate((each.shares or {}).items()):
            title = f"{label}: {plain(study.label(each.column, level))}"
            rows.append(line(title, share, None if at else each.gaps, share=True))
        if not each.shares:
            kind = "" if declared.zero_or_one else ", geometric mean" if declared.transform else ", mean"
            rows.append(line(with_unit(label, declared.unit) + kind, each.mean, each.gaps, share=declared.zero_or_one))
    kind = ", mean of the logarithm" if outcome.transform else "" if outcome.binary else ", mean"
    kind = f", risk by {duration(found.horizon, outcome.unit)}" if found.horizon else kind
    title = f"Outcome: {plain(study.label(outcome.column))}{kind}"
    rows.append(line(title, found.outcome, None, share=outcome.binary or bool(found.horizon)))
    note = "Every figure has noise. A column's interval is for that noise, and the outcome's is for sampling too."
    return Listing(["Characteristic", "Pooled", "90% interval", "Missing"], rows, 3, [note])


def _figure(value: float) -> str:
    return f"{value:z.3f}" if 0.02 < abs(value) < 10 or not value else number(value, 2 if abs(value) < 1 else 3)
