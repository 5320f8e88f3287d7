"""The examples in the README and the docs run as they stand."""

import re
import subprocess
import tomllib
from collections import defaultdict
from pathlib import Path

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import transsmap
from support.commands import invoke

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL))


def test_the_worked_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks("docs/worked-study.md", "python"), {})
    # The shell hands each command over and waits while it runs here: a process each would take minutes.
    script = 'exec 3<&0\ntranssmap() { echo "$@"; read -r _ <&3; }\n' + blocks("docs/worked-study.md", "sh")
    printed = defaultdict(str)
    with subprocess.Popen(["sh", "-ec", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as shell:
        for command in shell.stdout:
            done = invoke(*command.split())
            assert done.code == 0, (command, done.err)
            printed[command.split()[0]] += done.out + done.err
            print(file=shell.stdin, flush=True)
    assert shell.returncode == 0
    assert printed["join"].count("transsmap agent release") == 11 and "creatinine / 88.4" in printed["join"]
    assert "answer 2 questions" in printed["join"] and "far from the study" not in printed["check"]
    network, later = transsmap.load_model("network.json"), pl.read_csv("later.csv")
    assert len(network.releases) == len(network.record.roll.validations) == 12
    assert roc_auc_score(later["died_60"], network.predict(later)) > 0.65
    assert [transsmap.load_model(f"{site}-model.json").rows for site in ("bergen", "vik")] == [300, 12]
    assert pl.read_csv("risks.csv")["prediction"].count() == 300 and "Calibration slope" in printed["validate"]
    assert "TRIPOD" in Path("draft.md").read_text(encoding="utf-8")
    written = ("draft.toml", "network.html", "validation.html", "ward.xlsx", "paper/model.md", "paper/report.html")
    assert all(Path(name).stat().st_size for name in written)


def test_the_evaluate_page(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "transsmap").symlink_to(ROOT / "transsmap")
    exec(blocks("docs/evaluate.md", "python"), {})
    assert "A network would" in capsys.readouterr().out


def test_the_python_page(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(blocks("docs/python.md", "python"), {})
    printed = capsys.readouterr().out
    assert "Borrowing" in printed and "Predicted minus observed" in printed
    assert 'id="verdict"' in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_study_page_names_the_coefficients_of_its_example():
    study = transsmap.Study.from_dict(tomllib.loads(blocks("docs/study.md", "toml")))
    listed = (ROOT / "docs/study.md").read_text(encoding="utf-8").split("Coefficients are named")[1].split("\n\n")[0]
    assert {term.name for term in study.coefficients} == {"income", *re.findall("`(.*?)`", listed)}


def test_the_recipe_for_a_table_in_parts_nears_the_fit_to_all_rows():
    exec(blocks("docs/speed.md", "python"), names := {})
    whole = transsmap.fit(names["study"], names["table"])
    assert names["model"].coefficients == pytest.approx(whole.coefficients, abs=0.01)
    assert names["model"].weights["target"] < 0.5


def test_the_generators_example_predicts_the_true_mean():
    exec(blocks("docs/paper.md", "python"), names := {})
    assert 0 < names["error"] < 0.05


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / name if name else page
        assert linked.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], name
