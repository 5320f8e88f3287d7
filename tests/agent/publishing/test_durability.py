"""kill -9, a full disk and two commands at once, with real processes."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.crashes import cut_short
from support.processes import run
from support.site import Site


@pytest.mark.parametrize("entry", [{}, {"epsilon": 1}], ids=["blurred", "private"])
def test_a_release_cut_short_at_any_write_loses_nothing_and_draws_nothing_free(tmp_path, entry):
    (tmp_path / "site").mkdir()
    site = Site(tmp_path / "site")
    site.set_config(entry)
    site.run("token", "KY")
    endings = set()
    for folder, code in cut_short(site.folder, "agent", "release", "site.toml", "--out", "out.json"):
        site.config = folder / "site.toml"
        log = site.audit()
        made = [each["release"] for each in log if each["event"] == "release"]
        assert "valid" in site.run("tokens")
        if (folder / "drawn").exists():
            assert "draws  1" in site.run("budget")
        if code == 0 or (folder / "out.json").exists():
            assert [json.loads((folder / "out.json").read_text())["id"]] == made
        assert made in ([], [site.release()["id"]])
        endings.add((code, bool(made)))
    killed = -signal.SIGKILL
    assert endings >= {(0, True), (killed, True), (killed, False), (1, False), (-signal.SIGXFSZ, False)}


@pytest.mark.parametrize("entry", [{}, {"epsilon": 1}], ids=["blurred", "private"])
def test_commands_at_once_on_a_new_site_make_one_release(tmp_path, entry):
    site = Site(tmp_path)
    site.set_config(entry)
    commands = [("release", site.config), ("release", site.config), ("token", site.config, "KY")]
    with ThreadPoolExecutor(3) as pool:
        first, second, _ = pool.map(lambda command: run("agent", *command).stdout, commands)
    events = [each["event"] for each in site.audit()]
    assert first == second and "token issued" in events
    assert events.count("budget spent") == 1
