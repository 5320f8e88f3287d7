import json
import time
from pathlib import Path

import pytest

from transsmap import Release, ReleaseError
from transsmap_shared.release import wire
from transsmap_shared.release.sequence import PER_SECOND, is_ahead, next_sequence
from transsmap_shared.release.signing import verify

FORMAT_1 = Path(__file__).parents[1] / "format_1"

DOCUMENT = """{
  "format": 2,
  "id": "00ff",
  "site": "St. Mary",
  "study": "depth",
  "fingerprint": "abc",
  "date": "2026-01-31",
  "sequence": 1769817600000000,
  "coefficients": {
    "group[T]": -0.38,
    "tobacco[Yes]": null
  },
  "errors": {
    "group[T]": 0.125,
    "tobacco[Yes]": null
  }
}
"""


def test_a_release_is_written_byte_for_byte_as_documented(tmp_path):
    Release.from_json(DOCUMENT).save(tmp_path / "release.json")
    assert (tmp_path / "release.json").read_text() == DOCUMENT
    assert Release.load(tmp_path / "release.json").coefficients == {"group[T]": -0.38, "tobacco[Yes]": None}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rows": 150}, "'rows': unknown field. The source must"),
        ({"people": 150}, "formats 1 and 2 have no people"),
        ({"format": 3, "baseline": {"intercept": 0.1}}, "only a private release has a baseline"),
        ({"format": 4}, "newer than 3. Upgrade transsmap here"),
        ({"format": 1}, "format 1 has no sequence"),
        ({"sequence": None}, "no sequence"),
        ({"date": "9999-99-99"}, "'date'"),
        ({"date": "2026-02-29"}, "'date'"),
        ({"sequence": 2**63}, "'sequence'"),
        ({"errors": {"group[T]": 0.0, "tobacco[Yes]": None}}, "greater than 0"),
        ({"errors": {"group[T]": 0.5}}, "the same terms"),
        ({"exact": True, "privacy": {"epsilon": 1, "delta": 1e-6, "rho": 0.02}}, "cannot be exact"),
        ({"coefficients": {"x": float("nan")}}, "finite"),
        ({"coefficients": {"x": "1"}}, "valid number"),
        ({"site": "two\nlines"}, "'site'"),
    ],
)
def test_a_reader_refuses_anything_else_and_says_which_side_to_fix(change, message):
    with pytest.raises(ReleaseError, match=message):
        Release.from_json(json.dumps(json.loads(DOCUMENT) | change))


@pytest.mark.parametrize("content", [b"", b"<html>", b"[" * 100_000, b"\xff\xfe"], ids=range(4))
def test_what_is_not_json_is_refused(content):
    with pytest.raises(ReleaseError, match="not JSON"):
        Release.from_json(content)


def test_the_definition_is_short_enough_to_read():
    assert len(Path(wire.__file__).read_text().splitlines()) < 150


@pytest.mark.parametrize("name", ["plain.json", "private.json"])
def test_a_format_1_release_opens_whole_and_its_signature_holds(name):
    release = Release.load(FORMAT_1 / name)
    verify(release, release.public_key)
    assert release.to_json() == (FORMAT_1 / name).read_text()
    assert (release.format, release.errors) == (1, None)

    again = Release.from_json(release.reissued().to_json())
    assert (again.coefficients, again.exact) == (release.coefficients, name == "plain.json")
    assert again.order > release.model_copy(update={"date": "9999-12-31"}).order


@pytest.mark.parametrize("kind", ["blurred", "exact", "private"])
def test_a_format_2_release_opens_whole_says_its_kind_and_its_signature_holds(kind):
    file = FORMAT_1.with_name("format_2") / f"{kind}.json"
    release = Release.load(file)
    verify(release, release.public_key)
    assert release.to_json() == file.read_text()
    assert (release.format, release.kind, release.people) == (2, kind, None)
    assert (release.epsilon, release.delta) == ((1, 1e-6) if kind == "private" else (None, None))
    assert Release.from_json(release.reissued().to_json()).kind == kind


def test_each_hazard_sees_its_own_part_under_the_plain_names():
    both = {"coefficients": {"age": 0.1, "competing/age": 0.2}, "errors": {"age": 1.0, "competing/age": 2.0}}
    release = Release.from_json(json.dumps(json.loads(DOCUMENT) | both))
    parts = [release.for_hazard(competing) for competing in (False, True)]
    assert [(each.coefficients, each.errors) for each in parts] == [
        ({"age": 0.1}, {"age": 1.0}),
        ({"age": 0.2}, {"age": 2.0}),
    ]


def test_sequence_numbers_rise_within_a_second_and_tell_no_finer_time(monkeypatch):
    second = int(time.time()) + 10 * 24 * 3600
    monkeypatch.setattr(time, "time", lambda: second + 0.731)
    assert [next_sequence() - second * PER_SECOND for _ in range(3)] == [0, 1, 2]
    assert next_sequence(after=(second + 60) * PER_SECOND) == (second + 60) * PER_SECOND + 1


def test_a_number_from_a_clock_that_was_years_ahead_is_not_built_on():
    wrong = (int(time.time()) + 10**9) * PER_SECOND
    assert is_ahead(wrong)
    assert not is_ahead(next_sequence(after=wrong))


def test_a_withdrawal_comes_after_its_release_and_not_after_the_next():
    release = Release.from_json(DOCUMENT).reissued()
    assert release.order < wire.Withdrawal.of(release).sequence <= release.reissued().order
