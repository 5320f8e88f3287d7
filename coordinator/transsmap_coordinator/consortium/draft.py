"""A draft of a paper's methods and results, from a network model. It holds no site's own figures."""

from collections import Counter
from collections.abc import Iterator

from transsmap_coordinator.consortium import account
from transsmap_coordinator.consortium.findings import NetworkValidation
from transsmap_coordinator.consortium.pooling import FEWEST_SITES
from transsmap_coordinator.model.network import BASELINE, Network
from transsmap_coordinator.report.edition import Edition
from transsmap_coordinator.report.equation import Equation
from transsmap_coordinator.report.summary import predicted
from transsmap_shared.wording import Block, Heading, Listing, counted, in_markdown, number

FOR_THE_AUTHORS = {
    "1, 2": "The title and the abstract.",
    "3a, 3b": "The medical context, the models that exist, and the objectives.",
    "4a, 4b": "Which patients and sites were eligible, and where the data came from.",
    "5": "How the sample size was arrived at.",
    "6a, 6b": "How and when the outcome and each predictor were measured.",
    "7a": "How each site cleaned its table and matched it to the study.",
    "7b, 11": "How the risk of bias was judged at each site, and with what result.",
    "7c, 10c": "How the sites that only validated differ from the others, in definitions and in patients.",
    "8g, 14": "Any updating of the model, such as a site's own fit, and its results.",
    "9, 15": "Any subgroup or sensitivity analysis, and its results.",
    "10a": "The sites that were asked, and the patients who were left out before a release.",
    "10b": "The key dates, the treatments, the length of follow-up, and each site's own characteristics.",
    "12a": "Any predictor or site that was dropped after looking at the sites' differences, and why.",
    "13a": "Each site's own performance. The members' report has it for the larger sites, who must agree to print it.",
    "16a to 16c, 17": "The interpretation, the limitations, and the implications.",
    "18, 19": "The supplementary material, and the funding.",
}
"""The items of the TRIPOD-Cluster checklist (Debray and others, BMJ 2023;380:e071018) that a model cannot know."""


def as_draft(edition: Edition) -> str:
    """Markdown, with the checklist's item numbers in the headings."""
    return in_markdown(f"The network model {edition.model.study.name}", _blocks(edition))


def _blocks(edition: Edition) -> Iterator[Block]:
    model, network, found = edition.model, edition.model.network, NetworkValidation.of(edition.model)
    assert network is not None
    found = found if found and len(found.sites) >= FEWEST_SITES else None
    yield f"A draft of the methods and results for model {network.id}, with the item numbers of TRIPOD-Cluster."
    yield model.notice
    yield from _methods(edition, network, found)
    yield Heading("Results: the sites and the patients (items 10a, 10b and 12a)")
    used = [each.site for each in network.members if each.standing]
    yield f"The model comes from {account.size_of(model)}: {'; '.join(sorted(used))}."
    if dropped := len(network.members) - len(used):
        yield f"The pooling gave no weight to {counted(dropped, 'further release')}, which lay far from the others."
    yield from network.notes
    yield from [account.patients(model.study, found)] if found else []
    yield Heading("Results: the model (item 12b)")
    yield from Equation(edition, intervals=True).blocks()
    yield Heading("Results: how the effects vary between sites (item 12a)")
    rows = [[name.replace(BASELINE, "Baseline"), number(each.spread, 2)] for name, each in network.effects.items()]
    yield Listing(["Term", "SD between sites"], rows, 1)
    yield Heading("Results: performance (items 13a and 13b)")
    if found:
        yield from account.performance(model.study, found)
    else:
        yield f"This needs validation releases from {FEWEST_SITES} sites. Each makes one with transsmap agent validate."
    yield Heading("For the authors to add")
    yield "Only the authors can supply these items of TRIPOD-Cluster (Debray and others, BMJ 2023;380:e071018)."
    yield Listing(["Item", "What to report"], [list(each) for each in FOR_THE_AUTHORS.items()], 0)


def _methods(edition: Edition, network: Network, found: NetworkValidation | None) -> Iterator[Block]:
    model, study = edition.model, edition.model.study
    yield Heading("Methods: the model (items 7d and 8a to 8c)")
    curves = ", ".join(map(study.label, study.curves))
    yield (
        f"The model predicts {predicted(study)}. The sites agreed on its predictors before any fit: "
        f"{', '.join(map(study.label, study.fillable))}. There was no selection among them. "
        + f"The effects of {curves} are piecewise linear, with knots fixed beforehand. " * bool(curves)
        + ("A missing predictor took the study's typical value." if study.impute else "Incomplete rows were left out.")
    )
    yield (
        "Each site fitted the model to its own rows, and released only the coefficients. They were pooled in a "
        "random-effects meta-analysis, which allows for each release's noise and shrinkage, lets every effect and the "
        "baseline vary between sites, shrinks the pooled effects towards zero, and limits the weight of any one site. "
        f"The software was transsmap {model.version}."
    )
    if found:
        yield Heading("Methods: the validation (items 8d to 8f)")
        yield (
            "We used internal-external cross-validation. Each site rebuilt the model without its own release, "
            "predicted its own patients, and released noisy sums of their outcomes by group of predictions. "
            "Discrimination, calibration and overall error were computed from the pooled sums, with a correction for "
            "the grouping. A site's people counted less where its noise outweighed them. The intervals come from the "
            "delta method. They include the noise, sampling and the variance between sites, which was estimated by "
            "restricted maximum likelihood. A prediction interval for a new site rests on the sites that were large "
            "enough to judge alone."
        )
    yield Heading("Methods: privacy")
    kinds = Counter(each.kind for each in network.members if each.standing)
    yield (
        "No patient's record left any site. The model rests on "
        + ", ".join(counted(count, f"{kind} source") for kind, count in sorted(kinds.items()))
        + "."
    )
    if proofs := [each.privacy for each in model.releases if each.privacy]:
        epsilon, delta = max(each.epsilon for each in proofs), max(each.delta for each in proofs)
        yield (
            "Each private release is differentially private for adding or removing one person, with "
            f"ε at most {epsilon:.2g} and δ at most {delta:g}."
            + (f" Each validation release spent a further ε of at most {found.epsilon:.2g}." if found else "")
            + " The guarantee does not cover the study's rough figures, or whether a site took part."
        )
