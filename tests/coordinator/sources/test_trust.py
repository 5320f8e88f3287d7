import pytest

from support import site
from support.network import COEFFICIENTS, gathered, key_of, release_of, signed
from transsmap_agent.release import new_release
from transsmap_coordinator.sources.gathering import Source, gather
from transsmap_shared.errors import SourceError
from transsmap_shared.release.signing import public_key_of, sign
from transsmap_shared.study import Study


@pytest.mark.parametrize(
    ("release", "cause"),
    [
        (release_of("MN", coefficients=COEFFICIENTS | {"z": 1.0}), "'z' is unknown here"),
        (release_of("MN", coefficients={"x": 1.0}), "'ward[b]' is missing"),
        (release_of("MN", coefficients=COEFFICIENTS | {"x": float("inf")}), "not a finite number"),
        (signed("MN").model_copy(update={"signature": None}), "no signature"),
        (release_of("Target"), "kept for this site's own fit"),
    ],
)
def test_an_unfit_release_is_left_out(release, cause):
    assert cause in gathered(release).left_out[release.site]


@pytest.mark.parametrize(
    ("release", "cause"),
    [(signed("MN"), ""), (release_of("MN"), "no signature"), (signed("MN", by="KY"), "another key")],
)
def test_a_file_is_verified_against_the_configured_key(tmp_path, release, cause):
    release.save(tmp_path / "mn.json")
    found = gathered(Source(file=tmp_path / "mn.json", public_key=public_key_of(key_of("MN"))))
    assert found.releases == ([] if cause else [release])
    assert cause in found.left_out.get("MN", "")


def test_the_first_of_a_sites_releases_is_used(tmp_path):
    first = release_of("MN")
    first.save(tmp_path / "mn.json")
    found = gathered(first, tmp_path / "mn.json", release_of("MN"))
    assert found.releases == [first]
    assert "This release is listed twice" in found.left_out["MN (2)"]
    assert "The site 'MN' is listed twice" in found.left_out["MN (3)"]


def test_the_targets_own_release_is_known_by_the_name_inside_it(tmp_path):
    release_of("NY").save(tmp_path / "someone.json")
    assert "own release" in gathered(tmp_path / "someone.json", site="NY").left_out["NY"]


def test_an_interaction_may_be_spelled_either_way_round():
    def study(interaction):
        linear = {"a": {}, "dose": {"levels": ["1:1", "1:2"]}, interaction: {}}
        return Study.from_dict({"name": "s", "outcome": {"column": "y"}, "linear": linear})

    theirs = sign(
        new_release(study("dose:a"), "MN", {"a": 1.0, "dose[1:2]:a": 3.0}, errors={"dose[1:2]:a": 0.5}), key_of("MN")
    )
    (borrowed,) = gather(study("a:dose"), [theirs]).sources
    assert borrowed.coefficients == {"a": 1.0, "dose[1:2]": None, "a:dose[1:2]": 3.0}
    assert borrowed.errors == {"a": None, "dose[1:2]": None, "a:dose[1:2]": 0.5}
    both = new_release(study("dose:a"), "MN", {})
    both.coefficients["a:dose[1:2]"] = 4.0
    with pytest.raises(SourceError, match="do not fit the study"):
        gather(study("a:dose"), [both])


WARD = site.STUDY["linear"]["ward"]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"linear": {"x": {"unit": "mg"}, "ward": WARD}}, "'x' is defined differently"),
        ({"linear": {"x": {"knots": [0]}, "ward": WARD}}, "'x' is defined differently"),
        ({"linear": {"x": {}, "ward": {"levels": ["b", "a", "c"]}}}, "'ward' is defined differently"),
        ({"linear": {"x": {}, "age": {}}}, "it lacks 'ward', only it has 'age'"),
        ({"outcome": {"column": "y", "transform": "log"}}, "'[outcome]' is defined differently"),
    ],
)
def test_another_fingerprint_is_traced_to_its_term(change, named):
    theirs = new_release(Study.from_dict(site.STUDY | change), "MN", {})
    assert f"another fingerprint: {named}." in gathered(theirs).left_out["MN"]


def test_a_format_1_release_names_what_its_coefficients_show():
    old = release_of("MN", format=1, meanings=None, fingerprint="0", coefficients={"x": 1.0, "ward[b]": 1.0})
    assert "another fingerprint: it lacks 'ward[c]'." in gathered(old).left_out["MN"]
