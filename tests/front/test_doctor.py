import re
import shutil
from resource import RLIMIT_FSIZE, setrlimit
from types import SimpleNamespace

from support.commands import invoke
from support.network import Target, signed
from support.peer import answers, peer, sends
from support.processes import free_port, run
from support.site import Site
from transsmap_shared.service import certificates


def doctor(config):
    """The exit code, and each subject's level and text."""
    result = invoke("doctor", config)
    lines = [line for line in result.out.splitlines() if line.startswith(("ok", "warn", "FAIL"))]
    return result.code, {line[6:].split("  ")[0]: line for line in lines}


def test_a_healthy_pair_passes_and_nothing_is_written(tmp_path):
    site, target = Site(tmp_path), Target(tmp_path / "target")
    assert doctor(site.config)[0] == 0
    assert not site.state.parent.exists()
    (target.folder / "mn.token").write_text(site.run("token", "NY"))
    (target.folder / "mn.token").chmod(0o644)
    target.set_config(sources={"MN": {"url": f"http://127.0.0.1:{site.port}", "token_file": "mn.token"}})
    with site.serving():
        (source_code, at_source), (target_code, at_target) = doctor(site.config), doctor(target.config)
    assert (source_code, target_code) == (0, 0)
    assert "service is up" in at_source["listen"]
    assert site.run("key") in at_source["release"]
    assert site.run("key") in at_target["source MN"]
    assert at_target["file rights"].startswith("warn") and "chmod 600" in at_target["file rights"]
    assert not (target.folder / "state").exists()


def test_each_fault_of_a_target_is_named_in_one_run(tmp_path):
    target = Target(tmp_path)
    invoke("fit", target.config)
    signed("KY", by="other").save(tmp_path / "ky.json")
    target.rows.drop("x").write_csv(tmp_path / "rows.csv")
    with (
        peer(answers(401)) as refusing,
        peer(answers(200, b'{"format": 4}')) as newer,
        peer(sends(signed("differs", fingerprint="0"))) as differing,
    ):
        urls = {"refuses": refusing.url, "newer": newer.url, "differs": differing.url}
        urls["down"] = f"http://127.0.0.1:{free_port()}"
        target.set_config(sources={name: {"url": url} for name, url in urls.items()} | {"KY": {"file": "ky.json"}})
        code, found = doctor(target.config)
    fixes = {
        "data": "no column 'x'",
        "source refuses": "transsmap agent token",
        "source newer": "Upgrade transsmap",
        "source differs": "fingerprint",
        "source down": "firewall",
        "source KY": "key has changed",
    }
    assert code == 1
    assert {subject for subject, line in found.items() if line.startswith("FAIL")} == fixes.keys()
    assert all(fix in found[subject] for subject, fix in fixes.items())


def test_each_fault_of_a_source_is_named_in_one_run(tmp_path, monkeypatch):
    site = Site(tmp_path)
    site.release()
    site.set_study(linear={"x": {"unit": "kg"}})
    site.set_rows(site.rows.head(30))
    monkeypatch.setattr(certificates, "DAYS", -0.5)
    certificates.make_certificates(tmp_path, ["mn"])
    site.set_config(tls={"cert": "mn.crt", "key": "ca.key"})
    code, found = doctor(site.config)
    fixes = {"certificate": "expired", "listen": "its key", "data": "50", "release": "another fingerprint"}
    assert code == 1
    assert all(found[subject].startswith("FAIL") and fix in found[subject] for subject, fix in fixes.items())
    assert "agent token" in found["tokens"]


def test_a_port_that_another_program_holds_is_a_fault(tmp_path):
    target = Target(tmp_path)
    with peer(answers(404)) as other:
        target.set_config(listen=f"127.0.0.1:{other.server_port}")
        code, found = doctor(target.config)
    assert (code, "change 'listen'" in found["listen"]) == (1, True)


def test_a_full_disk_is_a_fault_and_a_nearly_full_one_a_warning(tmp_path, monkeypatch):
    site = Site(tmp_path)
    full = run("doctor", site.config, check=False, preexec_fn=lambda: setrlimit(RLIMIT_FSIZE, (0, 0)))
    assert full.returncode == 1 and "FAIL  disk" in full.stdout
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5 << 20))
    assert doctor(site.config)[1]["disk"].startswith("warn")


def test_a_target_with_sources_is_asked_for_its_own_name(tmp_path):
    target = Target(tmp_path)
    assert doctor(target.config)[1]["site"].startswith("warn")
    target.set_config(site="NY")
    assert "site" not in doctor(target.config)[1]


def test_a_site_that_only_pushes_needs_no_port_or_reader_but_must_reach_its_coordinator(tmp_path):
    site = Site(tmp_path)
    (tmp_path / "push.token").write_text("token")
    site.set_config({"push": [{"url": f"http://127.0.0.1:{free_port()}", "token_file": "push.token"}]})
    site.config.write_text(re.sub(r"(?m)^listen = .*$", "", site.config.read_text()))
    code, found = doctor(site.config)
    assert code == 1 and found["push"].startswith("FAIL") and "push.token" in found["file rights"]
    assert not found.keys() & {"listen", "tokens"}


def test_an_owner_is_told_that_only_the_first_release_can_be_exact(tmp_path):
    site = Site(tmp_path)
    site.set_config({"exact": True})
    assert "release is exact" in doctor(site.config)[1]["data"]
    site.release()
    code, found = doctor(site.config)
    assert code == 0 and "remove 'exact'" in found["release"]


def test_a_hub_needs_a_shared_baseline_and_is_told_to_invite_and_to_renew_its_certificate(tmp_path, monkeypatch):
    Target(tmp_path)
    monkeypatch.setattr(certificates, "DAYS", 10)
    certificates.make_certificates(tmp_path, ["hub"])
    (config := tmp_path / "hub.toml").write_text('study = "study.toml"\noutbound = {cert = "hub.crt", key = "hub.key"}')
    code, found = doctor(config)
    assert code == 1 and "a hub" in found["config"] and 'baseline = "shared"' in found["data"]
    assert "Invite one" in found["sources"] and "Renew it before then" in found["client certificate"]
