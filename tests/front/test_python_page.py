import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "python.md"


@pytest.mark.filterwarnings("ignore::transsmap.TranssmapWarning")
def test_the_examples_run_as_they_stand(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)), {})
    printed = capsys.readouterr().out
    assert "Borrowing" in printed and "Predicted minus observed" in printed
    assert 'id="verdict"' in (tmp_path / "report.html").read_text(encoding="utf-8")
