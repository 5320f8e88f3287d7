"""An identifier that repeats is found by its name or its shape, wherever the repeats lie."""

import hashlib

import numpy as np
import pandas as pd
import polars as pl
import pytest

from transsmap_shared.study import Study
from transsmap_shared.table import Table
from transsmap_shared.table.people import repeating_identifier
from transsmap_shared.table.sheet import CHUNK_ROWS

KEYS = {"name": "s", "outcome": {"column": "y"}, "linear": {"x": {}}}
STUDY = Study.from_dict(KEYS)
VISITS = np.arange(120) // 3


def found(name, cells, kind=pl.DataFrame, study=STUDY):
    return repeating_identifier(Table(kind({"y": np.ones(len(cells)), "x": np.ones(len(cells)), name: cells})), study)


@pytest.mark.parametrize("kind", [dict, pl.DataFrame, pd.DataFrame])
@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("PatientID", VISITS),
        ("patient", VISITS % 4),
        ("mrn", np.where(VISITS, VISITS, np.nan)),
        ("mother_id", VISITS),
        ("who", [f"P{each:02}" for each in VISITS]),
        ("token", [hashlib.sha256(bytes(each)).hexdigest()[:16] for each in VISITS.tolist()]),
    ],
)
def test_a_repeating_identifier_is_found(name, cells, kind):
    assert found(name, cells, kind) == name
    assert found(name, cells, kind, Study.from_dict(KEYS | {"id": name})) is None


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("patient_id", np.arange(120)),
        ("patient_id", [*map(str, range(100)), *["NA"] * 20]),
        ("hospital_id", VISITS),
        ("student", VISITS % 2),
        ("subject", ["maths", "music", "art"] * 40),
        ("pulse", VISITS + 60),
        ("main", [f"I{each + 10}" for each in VISITS]),
        ("second", [f"{'CEJ'[each % 3]}{each + 100}" for each in VISITS]),
        ("seen", [f"2024-01-{each:02}" for each in VISITS]),
    ],
)
def test_other_columns_are_not_taken_for_people(name, cells):
    assert found(name, cells) is None


def test_repeats_are_sought_over_the_whole_column():
    assert found("subject", np.arange(CHUNK_ROWS + 50) % (CHUNK_ROWS + 20)) == "subject"


@pytest.mark.parametrize("kind", [dict, pl.DataFrame, pd.DataFrame])
def test_an_unused_column_may_hold_anything(kind):
    for cells in ([[1], None] * 10, [{"a": 1}] * 20, [b"\xff"] * 20, [None] * 20):
        assert found("extra", cells, kind) is None
    arrow = pl.DataFrame({"extra": [[1]] * 20}).to_pandas(use_pyarrow_extension_array=True)
    assert found("extra", arrow["extra"], pd.DataFrame) is None
