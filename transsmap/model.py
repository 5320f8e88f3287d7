"""The model that users hold: it predicts, and it can be read, validated and reported on."""

from transsmap_coordinator.consortium.report import render_report, summarise
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.report import render_summary
from transsmap_coordinator.validation.scoring import Validation, validate
from transsmap_shared.files import PathLike, write_atomically
from transsmap_shared.table import TableLike


class Model(FittedModel):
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
        >>> model.validate("new.csv", by="sex", level=0.95).calibration_slope.value  # doctest: +SKIP
        0.97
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
        >>> model.report("report.html")  # doctest: +SKIP
        """
        write_atomically(path, render_report(self).encode())

    def __str__(self) -> str:
        return summarise(self)

    def _repr_html_(self) -> str:
        return render_summary(self)


load_model = Model.load
