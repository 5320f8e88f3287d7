"""What an evaluation found."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from math import exp, hypot
from typing import Self

import polars as pl

from transsmap.research.methods.catalogue import ALONE, OURS
from transsmap.research.methods.trial import Member
from transsmap_coordinator.evidence.uncertainty import LEVEL, Estimate, Reading
from transsmap_shared.study import Study
from transsmap_shared.thresholds import MANY_PEOPLE
from transsmap_shared.wording import Block, Listing, counted, duration, plain

FEWEST_SPLITS = 5
"""With fewer, the variance between splits is too poorly known to judge by."""
CONFIDENTIAL = (
    "Confidential: these figures come from every site's rows, and some from a few people. "
    "To share a model outside its site, run `transsmap publish`."
)
_MOST_NAMED = 12


@dataclass(frozen=True)
class Protocol:
    methods: tuple[str, ...]
    splits: int
    train_rows: int | None
    at: float | None
    seed: int

    @property
    def weighted(self) -> str:
        """The method whose weights are kept, and which the verdict is about."""
        return next(name for name in self.methods if name in OURS)


@dataclass
class SiteNotes:
    """One site: what it has, and how it did as the target."""

    name: str
    rows: int
    events: int | None
    absent: tuple[str, ...]
    withheld: tuple[str, ...]
    refusal: str | None
    """Why it is no source."""
    horizon: float | None = None
    """The time at which its risks are scored, for a time to an event."""
    splits: int = 0
    """In how many it was scored as the target."""
    failure: str | None = None
    """Why it was not scored in all."""
    doubt: float = 0.0
    """The standard error of the logarithm of its ratio."""
    errors: list[dict[str, object]] = field(default_factory=list, repr=False)
    weights: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list), repr=False)
    """What it gave each site, in the splits that did not leave that site out."""

    @classmethod
    def of(cls, name: str, member: Member) -> Self:
        data, released = member.data, {} if member.refusal else member.release.coefficients
        events = None if data.events is None else int(data.events.sum())
        withheld = tuple(term for term, value in released.items() if value is None)
        return cls(name, data.n, events, data.study.absent, withheld, member.refusal)

    def add(self, split: int, figures: Mapping[str, Mapping[str, float]], weights: Mapping[str, float]) -> None:
        """One split's figures by method, and its weights by site."""
        self.splits += 1
        self.errors += [{"site": self.name, "split": split, "method": name, **each} for name, each in figures.items()]
        for site, weight in weights.items():
            self.weights[site].append(weight)


@dataclass(frozen=True)
class Whole:
    """What a network with a shared baseline would give every site."""

    losses: pl.DataFrame = field(default_factory=pl.DataFrame)
    """See `score_everyone`."""
    horizon: float | None = None
    drafted: bool = False
    """Whether the study had to be given a shared baseline, and any figures that it lacks."""
    failure: str = ""


@dataclass(frozen=True, repr=False)
class Findings:
    study: Study
    protocol: Protocol
    sites: tuple[SiteNotes, ...]
    incomplete: int
    """Rows left out for a missing value."""
    whole: Whole

    @cached_property
    def errors(self) -> pl.DataFrame:
        """site, split, method, error and, for a time to an event, concordance. `measure` says what the error is."""
        rows = [row for site in self.sites for row in site.errors]
        return pl.DataFrame(rows, None if rows else {"site": str, "split": int, "method": str, "error": float})

    @cached_property
    def weights(self) -> pl.DataFrame:
        """target, source, weight: the mean over the splits. A target's own weight has its name as the source."""
        pairs = product(self.targets, (site.name for site in self.sites))
        rows = [(target.name, source, sum(target.weights[source]) / target.splits) for target, source in pairs]
        return pl.DataFrame(rows, {"target": str, "source": str, "weight": float}, orient="row")

    @cached_property
    def everyone(self) -> pl.DataFrame:
        """group, sites, people, newcomer, member: the share of the error without a model that the network removes.

        It is empty where there is no network model.
        """
        if self.whole.failure:
            return pl.DataFrame(schema={"group": str, "sites": int, "people": int, "newcomer": float, "member": float})
        small = pl.col("people") < MANY_PEOPLE
        groups = {f"Under {MANY_PEOPLE} people": small, f"{MANY_PEOPLE} or more": ~small, "All sites": pl.lit(True)}
        shares = [(1 - pl.sum(name) / pl.sum("no_model")).alias(name) for name in ("newcomer", "member")]
        figures = [pl.len().alias("sites"), pl.sum("people"), *shares]
        found = [
            self.whole.losses.filter(rows).select(pl.lit(n).alias("group"), *figures) for n, rows in groups.items()
        ]
        return pl.concat(found if all(each["sites"].item() for each in found) else found[-1:])

    @property
    def small_sites(self) -> list[Block]:
        """What the network would give them and a newcomer, in sentences and as a table."""
        rows = [
            [group, f"{sites:,}", f"{people:,}", f"{newcomer:.1%}", f"{member:.1%}"]
            for group, sites, people, newcomer, member in self.everyone.iter_rows()
        ]
        header = ["", "Sites", "People", "With no rows", "With half its rows"]
        return [self.for_everyone, Listing(header, rows, 4) if rows else ""]

    @property
    def for_everyone(self) -> str:
        """What the network would give the small sites and a newcomer, in sentences."""
        if self.whole.failure:
            return f"There is no network model, which small sites and newcomers would need. {self.whole.failure}"
        first, *_, last = 2 * self.everyone.rows(named=True)
        when = "" if (at := self.whole.horizon) is None else f" by {duration(at, self.study.outcome.unit)}"
        small = f" The {counted(first['sites'], 'site')} of under {MANY_PEOPLE} people"
        return (
            f"A newcomer with no rows would get the network model, which removes {last['newcomer']:.0%} of the "
            f"{self.metric}{when} that one mean for everyone leaves."
            + f"{small} would remove {first['member']:.0%}, with half of their own rows."
            * (self.whole.losses["people"] < MANY_PEOPLE).any()
            + ' That needs baseline = "shared" and rough figures in the study, which were drafted here.'
            * self.whole.drafted
        )

    @cached_property
    def ratios(self) -> pl.DataFrame:
        """site, method, error, ratio: the means over the splits, and the error's ratio to the target's alone."""
        means = self.errors.drop("split").group_by("site", "method", maintain_order=True).mean()
        alone = pl.col("error").filter(pl.col("method") == ALONE).first().over("site")
        return means.with_columns(ratio=pl.col("error") / alone)

    @cached_property
    def summary(self) -> pl.DataFrame:
        """method, ratio, best, worst, helped: the sites' ratios' geometric mean and range, and how many are < 1."""
        ratio = pl.col("ratio")
        return self.ratios.group_by("method", maintain_order=True).agg(
            ratio=ratio.log().mean().exp(),
            best=ratio.min(),
            worst=ratio.max(),
            helped=(ratio < 1 - 1e-9).sum(),
            **{name: pl.col(name).mean() for name in self.further},
        )

    @property
    def further(self) -> list[str]:
        """The figures beside the error, which `ratios` and `summary` give as means."""
        return self.errors.drop("site", "split", "method", "error").columns

    @property
    def targets(self) -> list[SiteNotes]:
        return [site for site in self.sites if site.splits]

    @property
    def metric(self) -> str:
        return "Brier score" if self.study.outcome.time else self.study.outcome.metric

    @property
    def measure(self) -> str:
        outcome, at = self.study.outcome, self.protocol.at
        of = plain(self.study.label(outcome.column))
        by = "each site's horizon" if at is None else duration(at, outcome.unit)
        return f"{self.metric} of {of}" + f" by {by}" * bool(outcome.time)

    @cached_property
    def interval(self) -> Estimate | None:
        """The headline ratio with its 90% interval, or None after only one split."""
        targets = self.targets
        if max((site.splits for site in targets), default=0) < 2:
            return None
        ratio = self.summary.filter(method=self.protocol.weighted)["ratio"].log().item()
        error = hypot(*(site.doubt for site in targets)) / len(targets)
        logs = Reading(ratio, error, 1 + sum(site.splits - 1 for site in targets)).estimate()
        return logs.map(lambda value: exp(min(value, 100)))

    @property
    def heading(self) -> str:
        if not self.targets:
            helps = self.everyone["member"][-1] > 0
            return "A network would give every site a model" if helps else "A network model would explain nothing"
        if all(site.refusal for site in self.sites):
            return "No site could release"
        if not self.interval or max(site.splits for site in self.targets) < FEWEST_SPLITS:
            return "Too few splits to judge"
        if self.interval.high < 0.9995:
            return "A network would help"
        return "A network would hurt" if self.interval.low > 1.0005 else "A network would make no clear difference"

    @property
    def explanation(self) -> str:
        if not self.targets:
            return "No site has the rows to fit a model alone and test it, so there is nothing to compare that with."
        if all(site.refusal for site in self.sites):
            return "The disclosure rules refuse every site, so no target had anything to borrow."
        found, span = self.summary.rows_by_key("method", named=True, unique=True), self.interval
        ours, splits = found[self.protocol.weighted], self.protocol.splits
        within = f" ({LEVEL:.0%} interval {span.low - 1:+.1%} to {span.high - 1:+.1%})" if span else ""
        sentences = [
            f"Over {counted(splits, 'split')}, the other sites' coefficients changed a site's {self.metric} "
            f"by {ours['ratio'] - 1:+.1%}{within}.",
            *(f"The mean {name} was {ours[name]:.3f}, and {found[ALONE][name]:.3f} alone." for name in self.further),
        ]
        if splits < FEWEST_SPLITS:
            return " ".join([*sentences, f"Other splits could well differ: use {FEWEST_SPLITS} or more."])
        sentences.append(
            f"The error was lower at {ours['helped']} of {counted(len(self.targets), 'site')}, "
            f"and changed by {ours['worst'] - 1:+.1%} where borrowing did least well."
        )
        if "pooled" in found:
            sentences.append(f"Pooling every site's raw rows changed it by {found['pooled']['ratio'] - 1:+.1%}.")
        return " ".join(sentences)

    @property
    def verdict(self) -> str:
        return f"{self.heading}. {self.explanation}"

    @property
    def bystanders(self) -> str:
        """One line on the sites that were no target in the splits, or made no release."""
        sites = sorted((site for site in self.sites if site.refusal or not site.splits), key=lambda site: -site.rows)
        if not sites:
            return ""
        names = ", ".join(plain(site.name) for site in sites[:_MOST_NAMED]) + " and more" * (len(sites) > _MOST_NAMED)
        idle, silent = sum(not site.splits for site in sites), sum(bool(site.refusal) for site in sites)
        parts = [f"{idle} could not be a target in the splits" * bool(idle), f"{silent} made no release" * bool(silent)]
        return (
            f"Of {len(self.sites)} sites, {' and '.join(filter(None, parts))}: {names}. "
            f"At the largest of them: {plain(sites[0].refusal or sites[0].failure or '')}"
        )

    @property
    def remarks(self) -> list[tuple[str, str]]:
        """A site's name, and something else that limits its part."""
        found = []
        for site in self.sites:
            others = [] if site.refusal else [each for each in self.targets if each is not site]
            fits, kept = sum(each.splits for each in others), sum(len(each.weights[site.name]) for each in others)
            screened = (fits - kept) / max(fits, 1)
            texts = [
                site.absent and f"Has no {', '.join(map(self.study.label, site.absent))}.",
                screened >= 0.01 and f"Left out as implausible in {screened:.0%} of the other sites' fits.",
                site.splits and site.failure and f"Scored in only {counted(site.splits, 'split')}: {site.failure}",
            ]
            found += [(site.name, text) for text in texts if text]
        return found
