import re
import subprocess
import sys
import zipfile
from pathlib import Path

from support.processes import run

ROOT = Path(__file__).parents[2]
NOTICES = ["transsmap/samples/NOTICE.md", "transsmap/research/NOTICE.md"]
PACKAGES = ["transsmap", "transsmap_shared", "transsmap_agent", "transsmap_coordinator"]


def test_the_demo_runs_from_a_built_wheel_outside_the_checkout(tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "installed")
        [metadata] = (archive.read(name).decode() for name in archive.namelist() if name.endswith("/METADATA"))
    assert re.findall("License-File: (.*)", metadata) == ["LICENSE", *sorted(NOTICES)]
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "installed"))
    monkeypatch.chdir(tmp_path)
    where = "; ".join(f"import {name}; print({name}.__file__)" for name in PACKAGES)
    found = subprocess.check_output([sys.executable, "-c", where], text=True).splitlines()
    assert [Path(path).parents[1] for path in found] == [tmp_path / "installed"] * len(PACKAGES)
    version = subprocess.check_output([sys.executable, "-c", "import transsmap; print(transsmap.__version__)"])
    assert version.decode().strip() == wheel.name.split("-")[1]
    assert "Borrowing" in run("demo", "clinics").stdout
    assert 'id="verdict"' in (tmp_path / "transsmap-demo-clinics.html").read_text(encoding="utf-8")
