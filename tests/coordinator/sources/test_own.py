import gc
import pickle

import numpy as np
import polars as pl
import pytest

import transsmap
from support.simulated import rows, study
from transsmap_shared.data.digests import ORIGINS


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "cox"])
def test_a_release_of_nearly_the_same_rows_is_left_out_under_any_name(family):
    table = rows(300, family=family)
    own = transsmap.release(study(family), pl.concat([table[20:].reverse(), rows(20, 5, family)]), "neighbour")
    with pytest.warns(transsmap.TranssmapWarning, match="neighbour is left out.*own rows"):
        model = transsmap.fit(study(family), table, [own], site="here")
    assert list(model.left_out) == ["neighbour"] and model.evidence.verdict.word == "no sources"


@pytest.mark.parametrize("shared", [0, 250])
def test_a_release_of_other_rows_is_kept_and_judged(shared):
    other = transsmap.release(study(), pl.concat([rows(300)[:shared], rows(300 - shared, 5)]), "other")
    model = transsmap.fit(study(), rows(300), [other])
    assert not model.left_out and model.evidence.verdict.word != "unchecked"


def test_sites_with_only_a_few_categories_are_not_taken_for_each_other():
    declared = study("binomial", {"a": {}, "b": {}}, {})
    tables = [
        pl.DataFrame(np.random.default_rng(seed).integers(2, size=(1000, 3)), ["a", "b", "y"], orient="row")
        for seed in range(6)
    ]
    releases = [transsmap.release(declared, table[30:], f"s{at}", exact=True) for at, table in enumerate(tables)]
    assert list(transsmap.fit(declared, tables[0], releases, method="refit").left_out) == ["s0"]


def test_a_release_from_elsewhere_is_unchecked_until_the_site_is_named(tmp_path):
    made = transsmap.release(study(), rows(300), "here")
    made.save(path := tmp_path / "here.json")
    digests = ORIGINS[made.id][1].tobytes()
    assert digests[:8] not in pickle.dumps(made) and len(path.read_bytes()) < len(digests)
    del made
    gc.collect()
    verdict = transsmap.fit(study(), rows(300), [path]).evidence.verdict
    assert verdict.word == "unchecked" and "Set `site`" in verdict.sentence
    assert transsmap.fit(study(), rows(300), [path], site="here").evidence.verdict.word == "no sources"
