"""The model that users hold: it predicts, and it can be read, validated and reported on."""

from transsmap_coordinator.consortium.report import render_report, summarise
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.report import render_summary
from transsmap_coordinator.validation.scoring import Validation, validate
from transsmap_shared.files import PathLike, write_atomically
from transsmap_shared.table import TableLike


class Model(FittedModel):
    """A fitted model, as `transsmap.fit` and `transsmap.load_model` return it. Print it for a summary.

    A site's model is as confidential as the rows that it was fitted on.

    Attributes
    ----------
    coefficients, errors : dict
        Each linear term's coefficient and its standard error, by the term's name.
    weights : dict
        What each site contributed. The site's own rows are "target".
    releases, papers : tuple
        The releases and published models that were borrowed from.
    left_out : dict
        Why each other source was not used.
    evidence
        The report's figures. Its `verdict` says whether borrowing helped. It takes several more fits, so it is worked
        out when it is first needed.
    network
        With a shared baseline, the pooled effects and the `share` of this model that is the network's.
    follow_up : float or None
        For a time to an event, the latest time to ask for a risk at.
    study : Study
        The study that was fitted.

    Examples
    --------
    >>> model = transsmap.fit("study.toml", "leeds.csv", "network.json", site="leeds")
    >>> risks = model.predict("later.csv")
    >>> model.save("model.json")
    """

    def validate(
        self,
        table: TableLike,
        *,
        by: str | None = None,
        threshold: float | None = None,
        at: float | None = None,
        level: float = 0.9,
    ) -> Validation:
        """Measure the model on new rows with known outcomes, with and without its sources.

        Parameters
        ----------
        table
            The new rows, with the model's columns, the outcome and any `id`.
        by
            A column whose subgroups are each scored too.
        threshold
            A risk to act at, which adds sensitivity, specificity and the predictive values.
        at
            For a time to an event, the horizon. By default it is the report's.
        level
            The level of every interval.

        Returns
        -------
        Validation
            Its `word` is the conclusion. Each figure has a `value`, `low` and `high`. Print it to read them all.

        Examples
        --------
        >>> found = model.validate("later.csv", by="sex", level=0.95)
        >>> slope = found.calibration_slope.value
        """
        return validate(self, table, by=by, threshold=threshold, at=at, level=level)

    def report(self, path: PathLike) -> None:
        """Write the analyst's report: one HTML file that works offline, and that only its owner can read.

        Parameters
        ----------
        path
            The file to write. It is confidential: `transsmap publish` writes a report for outsiders.

        Examples
        --------
        >>> model.report("report.html")
        """
        write_atomically(path, render_report(self).encode())

    def __str__(self) -> str:
        return summarise(self)

    def _repr_html_(self) -> str:
        return render_summary(self)


load_model = Model.load
