"""A model as HTML. Everything comes from the saved model, and nothing needs a plotting library."""

from transsmap_coordinator.model.audience import CONFIDENTIAL, notice_of
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.report import coefficients, figures, summary
from transsmap_coordinator.report.edition import BLURRED, Edition
from transsmap_coordinator.report.equation import Equation
from transsmap_coordinator.report.page import templates
from transsmap_coordinator.report.provenance import left_out_of, settings_of, side_by_side
from transsmap_coordinator.validation.results import Validation


def render_report(model: FittedModel) -> str:
    """The analyst's report: one page with no script, which makes no request to the network."""
    return render_edition(Edition(model))


def render_edition(edition: Edition, validation: Validation | None = None) -> str:
    """The report for one kind of reader, with a validation on new rows if there is one."""
    model, evidence, used = edition.model, edition.model.evidence, edition.used
    fits = {"With the sources": evidence.with_sources} if used else {}
    fits |= {} if used and edition.public else {"Target alone": evidence.alone}  # two groupings could be subtracted
    bins = {title: scores.calibration for title, scores in fits.items()}
    horizon = evidence.survival.horizon if evidence.survival else None
    return render(
        "model.html",
        edition,
        evidence=evidence,
        used=used,
        share=figures.weight_axis(model),
        groups=[] if edition.public else side_by_side(edition.lenders),
        equation=Equation(edition).blocks(),
        calibration=figures.calibration(model.study, bins, horizon),
        survival=figures.survival(edition, evidence.survival.curves if evidence.survival else ()),
        left_out=left_out_of(model),
        settings=settings_of(model, edition.count),
        validation=validation,
    )


def render_validation(model: FittedModel, validation: Validation, name: str = "", link: str = "") -> str:
    """A validation's page. `name` is the model's file or id, and `link` leads back to it."""
    return render("validation.html", Edition(model), validation=validation, name=name, link=link)


def render_summary(model: FittedModel) -> str:
    """A fragment for a notebook, with the contents of `print(model)`."""
    return templates().get_template("summary.html").render(brief=summary.brief(model))


def render(template: str, edition: Edition, *packages: str, **values: object) -> str:
    """A page about a model, from this package's templates or those of `packages`."""
    model = edition.model
    shared = {"edition": edition, "model": model, "outcome": model.study.outcome, "summary": summary}
    shared |= {"coefficients": coefficients, "figures": figures}
    notice = CONFIDENTIAL if values["validation"] else notice_of(model.rows)
    notices = {"notice": "" if edition.public else notice, "blurred": BLURRED * model.evidence.blurred}
    return templates(*packages).get_template(template).render(shared | notices | values)
