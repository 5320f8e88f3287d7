"""Twelve hospitals' exports of the `wards` sample, each in its own format, names, codes and units."""

import datetime as dt
import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

import numpy as np
import polars as pl
import pyreadstat

SAMPLE = files("transsmap") / "samples" / "wards"
SIZES = [400, 300, 250, 200, 200, 150, 150, 120, 100, 60, 30, 12]


@dataclass
class Site:
    name: str
    file: str
    rows: pl.DataFrame
    """In the study's own terms."""
    answers: list[str] = field(default_factory=list)
    """The start of each answer that its owner picks in the drafted config."""
    options: tuple[str, ...] = ()


def answer(config, *starts):
    """Edit a drafted config as its comments say: take the # off each chosen answer, and delete the CHOOSE lines."""
    kept, chosen, left = [], False, list(starts)
    for line in Path(config).read_text(encoding="utf-8").splitlines():
        if line.startswith("#   "):
            line = line[1:].strip() if chosen else line
        elif chosen := next((start for start in left if line.startswith(f"# {start}")), None):
            left.remove(chosen)
        kept += [line] * ('"CHOOSE:' not in line)
    assert not left, (left, kept)
    Path(config).write_text("\n".join([*kept, ""]), encoding="utf-8")


def with_dates(rows, form):
    """The follow-up as two dates."""
    start = [dt.date(2019, 1, 1) + dt.timedelta(at * 3) for at in range(len(rows))]
    end = [day + dt.timedelta(days) for day, days in zip(start, rows["days"], strict=True)]
    dates = {"admitted": start, "last seen": end}
    return rows.drop("days").with_columns(pl.Series(k, [day.strftime(form) for day in v]) for k, v in dates.items())


def write_sites(folder):
    """Writes study.toml and each site's file. Returns the sites, and the patients that none of them has."""
    (folder / "study.toml").write_bytes((SAMPLE / "study.toml").read_bytes())
    rows = pl.read_csv(SAMPLE / "rows.csv", infer_schema_length=None).drop("site", "days", "died")
    rows = rows[np.random.default_rng(0).permutation(len(rows))]
    ends = np.cumsum(SIZES).tolist()
    parts = (rows[start:end] for start, end in zip([0, *ends], ends, strict=False))
    return [write(folder, part) for write, part in zip(_WRITERS, parts, strict=True)], rows[ends[-1] :]


def _plain(folder, rows):
    rows.write_csv(folder / "leeds.csv")
    return Site("Leeds", "leeds.csv", rows)


def _norwegian_workbook(folder, rows):
    theirs = rows.with_columns(pl.col("creatinine") * 88.4, pl.col("sex").replace({"male": "Mann", "female": "Kvinne"}))
    theirs.rename({"age": "Alder", "creatinine": "Creatinine"}).write_excel(folder / "bergen.xlsx")
    answers = ["The column 'Alder'", "'Kvinne' is 'female'", "It is in another unit: use creatinine / 88.4"]
    return Site("Bergen", "bergen.xlsx", rows, answers)


def _german_text(folder, rows):
    theirs = rows.with_columns(pl.col("died_60").replace_strict({0: "nein", 1: "ja"}), pl.col("albumin") * 10)
    text = theirs.rename(str.upper).write_csv(separator=";", decimal_comma=True, null_value="k.A.")
    (folder / "köln.csv").write_text("Auszug für die Studie\n\n" + text, encoding="cp1252")
    return Site("Köln", "köln.csv", rows, ["The value is unknown", "It is in another unit: use albumin / 10"])


def _spss(folder, rows):
    codes = {"sex": {1: "Female", 2: "Male"}, "cancer": {0: "None", 1: "Not metastatic", 2: "Metastatic"}}
    theirs = rows.with_columns(
        pl.col("sex").replace_strict({"female": 1, "male": 2}),
        pl.col("cancer").replace_strict({"no": 0, "yes": 1, "metastatic": 2}),
    )
    names = {name: f"V{at}" for at, name in enumerate(rows.columns)}
    pyreadstat.write_sav(
        theirs.rename(names).cast(pl.Float64).to_pandas(),
        folder / "lyon.sav",
        column_labels=[re.sub("_", " ", name).title() for name in rows.columns],
        variable_value_labels={names[name]: labels for name, labels in codes.items()},
    )
    return Site("Lyon", "lyon.sav", rows)


def _stata(folder, rows):
    theirs = rows.with_columns(pl.col("sex").replace_strict({"female": 1, "male": 2}), pl.col("died_60") + 1)
    pyreadstat.write_dta(theirs.to_pandas(), folder / "turin.dta")
    return Site("Turin", "turin.dta", rows, ["'1' is '0' (no) and '2' is '1'", "'1' is 'female' and '2' is 'male'"])


def _parquet(folder, rows):
    rows.with_columns(pl.col("died_60") == 1, pl.col("bilirubin") * 17.1).write_parquet(folder / "porto.parquet")
    return Site("Porto", "porto.parquet", rows, ["It is in another unit: use bilirubin / 17.1"])


def _database(folder, rows):
    with closing(sqlite3.connect(folder / "graz.db")) as database:
        rows.rename({"mean_bp": "MeanBP", "sex": "gender"}).to_pandas().to_sql("stays", database, index=False)
    return Site("Graz", f"sqlite:///{folder / 'graz.db'}", rows, options=("--query", "select * from stays"))


def _missing_codes(folder, rows):
    theirs = rows.with_columns(pl.col("albumin").fill_null(-9), pl.col("adl").cast(str).fill_null("not assessed"))
    theirs.write_csv(folder / "cork.tsv", separator="\t")
    return Site("Cork", "cork.tsv", rows, ["The value is unknown"])


def _without_a_column(folder, rows):
    rows.drop("pao2_fio2").with_row_index("Patient ID").write_csv(folder / "tartu.csv")
    return Site("Tartu", "tartu.csv", rows.drop("pao2_fio2"))


def _labels_as_headers(folder, rows):
    labels = {"died_60": "Death within 60 days", "age": "Age (years)", "mean_bp": "Mean arterial pressure [mmHg]"}
    rows.rename(labels).write_excel(folder / "ghent.xlsx")
    return Site("St. Luc's, Ghent", "ghent.xlsx", rows)


def _small(folder, rows):
    rows.with_columns(pl.col("sex").str.head(1).str.to_uppercase()).write_csv(folder / "malmö.csv", include_bom=True)
    return Site("Malmö", "malmö.csv", rows, ["'F' is 'female' and 'M' is 'male'"])


def _twelve_people(folder, rows):
    rows.write_csv(folder / "vik.csv")
    return Site("Vik", "vik.csv", rows)


_WRITERS = [
    _plain,
    _norwegian_workbook,
    _german_text,
    _spss,
    _stata,
    _parquet,
    _database,
    _missing_codes,
    _without_a_column,
    _labels_as_headers,
    _small,
    _twelve_people,
]
