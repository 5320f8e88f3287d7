"""Adding what a table can tell to a study file that is already in use, and leaving the rest of its text as it is."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import InlineTable
from tomlkit.items import Table as Section

from transsmap.drafting.figures import rough_figures, sample_of
from transsmap.drafting.survey import Survey
from transsmap.drafting.toml_text import pair
from transsmap_shared.errors import StudyError
from transsmap_shared.settings import check_settings, read_settings
from transsmap_shared.study import Study
from transsmap_shared.table import Table
from transsmap_shared.text import fold
from transsmap_shared.thresholds import FEW_PEOPLE


def complete_study(path: Path, table: Table) -> tuple[str, list[str]]:
    """A study file with rough figures, and a file's own labels, wherever it lacks them. Its fingerprint stays.

    Parameters
    ----------
    path
        The study file, which is not changed.
    table
        Rows of the study. A predictor that they lack gets no figures.

    Returns
    -------
    tuple
        The new text, with the file's comments and layout, and notes for the user.

    Examples
    --------
    >>> text, notes = complete_study(Path("study.toml"), Table("rows.csv"))  # doctest: +SKIP
    """
    text, content = read_settings(path, StudyError)
    # A shared baseline needs the very figures that are about to be added.
    study = check_settings(Study, content | {"baseline": "local"}, str(path), StudyError)
    survey = Survey(table, study.variables, study.missing)
    columns = {fold(column.name): column for column in survey.columns}
    lacking = [name for name in study.fillable if fold(name) not in columns]
    here = study.without(lacking)
    figures = rough_figures(here, sample_of(here.model_copy(update={"impute": True}), table))
    document = tomlkit.parse(text)
    for name, declared in study.declared.items():
        keys = figures.get(name, {}) if not declared.has_figures else {}
        if column := columns.get(fold(name)):
            labels = column.labels(getattr(declared, "levels", None) or ())
            keys = {key: value for key, value in labels.items() if not getattr(declared, key, True)} | keys
        parts = (document.get(part, {}) for part in ("linear", "local", "smooth"))
        parent = next((part for part in parts if name in part), document)
        _add(parent, "outcome" if parent is document else name, keys)
    done = check_settings(Study, document.unwrap() | {"baseline": "local"}, str(path), StudyError)
    text = tomlkit.dumps(document).replace("\n", "\r\n" if b"\r\n" in path.read_bytes() else "\n")
    return text, _notes(study, done, lacking, content.get("baseline"))


def _add(parent: Any, name: str, keys: Mapping[str, Any]) -> None:
    """Write the keys last among the column's own, in the form that those have."""
    if not keys:
        return
    table = parent[name]
    if isinstance(table, InlineTable):
        for key in keys.keys() & table.keys():
            del table[key]
        given = table.as_string().strip("{} ").rstrip(", ")
        parent[name] = tomlkit.value("{ " + ", ".join(filter(None, [given, *map(pair, keys, keys.values())])) + " }")
        return
    # A comment at the end of a section is about the next one, so it stays last.
    body = table.value.body if isinstance(table, Section) else []
    trailing = body[:0]
    while body and body[-1][0] is None:
        trailing.insert(0, body.pop())
    table.update(tomlkit.parse("".join(f"{pair(*each)}\n" for each in keys.items())))
    body += trailing


def _notes(before: Study, after: Study, lacking: list[str], baseline: object) -> list[str]:
    added = len(before.lacks_figures) - len(after.lacks_figures)
    notes = [f"Added rough figures for {added} of {len(after.declared)} columns. Earlier releases still serve."]
    for name in after.lacks_figures:
        why = "the table has no such column" if name in lacking else f"fewer than {FEW_PEOPLE} people have a value"
        notes.append(f"{name!r} has no figures, as {why}. Add them by hand, or releases with it cannot be private.")
    if baseline is None and not after.lacks_figures and not after.penalty:
        notes.append('For a network model, the sites must also agree to add baseline = "shared".')
    return notes
