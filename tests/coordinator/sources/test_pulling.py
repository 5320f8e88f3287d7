import asyncio
import gzip
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import pytest

from support.network import STUDY, gathered, release_of, signed
from support.peer import answers, floods, hangs, hangs_up, in_turn, peer, sends, trickles
from support.processes import free_port
from transsmap_coordinator.sources.gathering import Source, gather
from transsmap_shared.errors import ConfigError, SourceError, TranssmapWarning

TOKEN = "tsm_very_secret"


def edited(name, old, new):
    text = signed(name).to_json()
    assert old in text
    return answers(200, text.replace(old, new).encode())


def test_each_misbehaving_source_is_left_out_by_name_within_the_deadline():
    with ExitStack() as stack:
        elsewhere = stack.enter_context(peer(sends(signed("redirects"))))
        cases = {
            "hangs": (hangs, "within 3 s"),
            "trickles": (trickles, "within 3 s"),
            "floods": (floods, "larger than the limit"),
            "hangs up": (hangs_up, "closed the connection"),
            "redirects": (answers(302, Location=elsewhere.url), "redirect"),
            "refuses": (answers(401, TOKEN.encode()), "refused the token"),
            "lacks the study": (answers(404), "no study named 'trial'"),
            "withdrew": (answers(410), "withdrawn"),
            "fails": (answers(500), "answered 500"),
            "zips": (answers(200, gzip.compress(b" " * 10**7), Content_Encoding="gzip"), "compressed"),
            "html": (answers(200, b"<html>Please log in"), "not JSON"),
            "nests": (answers(200, b"[" * 100_000), "not JSON"),
            "nan": (edited("nan", '"x": 1.0', '"x": NaN'), "finite"),
            "forges": (edited("forges", '"x": 1.0', '"x": 1.5'), "bad signature"),
            "newer": (edited("newer", '"format": 3', '"format": 4'), "Upgrade"),
            "impostor": (sends(signed("MN")), "another site, 'MN'"),
            "differs": (sends(signed("differs", fingerprint="0" * 32)), "which level comes first"),
        }
        peers = {name: stack.enter_context(peer(behaviour)) for name, (behaviour, _) in cases.items()}
        sources = [Source(each.url, TOKEN, name=name) for name, each in peers.items()]
        sources.append(Source(f"http://127.0.0.1:{free_port()}", TOKEN, name="down"))
        sources.append(Source(stack.enter_context(peer(sends(signed("MN")))).url, TOKEN))
        began = time.monotonic()
        found = gathered(*sources, deadline=3)
        assert time.monotonic() - began < 5.9  # one deadline for all, not one each

    assert [release.site for release in found.releases] == ["MN"]
    assert "refused the connection" in found.left_out["down"]
    for name, (_, cause) in cases.items():
        assert cause in found.left_out[name], name
    assert not elsewhere.requests
    assert peers["floods"].megabytes < 64
    assert TOKEN not in repr([found, sources])


def test_all_sources_are_asked_at_once():
    everyone = threading.Barrier(30, timeout=20)

    def once_all_have_asked(request):
        everyone.wait()
        sends(release_of(request.path.split("/")[1]))(request)

    with peer(once_all_have_asked) as source:
        found = gathered(*(Source(f"{source.url}/s{i}/") for i in range(30)))
    assert [release.site for release in found.releases] == [f"s{i}" for i in range(30)]


def test_a_passing_failure_is_retried_and_a_refusal_is_not():
    with peer(in_turn(answers(503), hangs_up, sends(signed("MN")))) as flaky, peer(answers(401)) as firm:
        found = gathered(Source(flaky.url), Source(firm.url), retries=3)
    assert [release.site for release in found.releases] == ["MN"]
    assert (len(flaky.requests), len(firm.requests)) == (3, 1)


def test_a_source_that_is_plainly_down_does_not_use_up_the_deadline():
    began = time.monotonic()
    found = gathered(Source(f"http://127.0.0.1:{free_port()}", name="MN"), retries=3, deadline=120)
    assert "MN" in found.left_out
    assert time.monotonic() - began < 30


def test_a_name_lookup_that_fails_or_hangs_is_named_and_holds_nobody_up(monkeypatch):
    over = threading.Event()

    def look_up(host, *_, **__):
        if "slow" in str(host):
            over.wait(60)
        raise socket.gaierror(socket.EAI_NONAME, "unknown")

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    began = time.monotonic()
    found = gathered(*(Source(f"https://{name}.invalid", name=name) for name in ("slow", "typo")), deadline=2)
    over.set()
    assert time.monotonic() - began < 30
    assert "within 2 s" in found.left_out["slow"]
    assert "name lookup" in found.left_out["typo"]


def test_a_pull_works_inside_a_running_event_loop():
    async def notebook_cell():
        return gather(STUDY, [Source(source.url)])

    with peer(sends(signed("MN"))) as source:
        assert asyncio.run(notebook_cell()).sources[0].site == "MN"


def test_tokens_come_from_files_and_variables(tmp_path, monkeypatch):
    (tmp_path / "token").write_text(f"{TOKEN}\r\n", "utf-16")  # as PowerShell's > writes it
    (tmp_path / "two").write_text(f"{TOKEN}\nX-Other: 1")
    monkeypatch.setenv("MN_TOKEN", TOKEN)
    with peer(lambda request: sends(release_of(request.path[1]))(request)) as source:
        found = gathered(
            Source(f"{source.url}/a", token_file=tmp_path / "token"),
            Source(f"{source.url}/b", token_env="MN_TOKEN"),
            Source(source.url, token_file=tmp_path / "lost", name="lost"),
            Source(source.url, token_file=tmp_path / "two", name="two"),
            Source(source.url, token_env="UNSET_TOKEN", name="unset"),
        )
    assert [request.headers["Authorization"] for request in source.requests] == [f"Bearer {TOKEN}"] * 2
    assert "Cannot read" in found.left_out["lost"]
    assert "not a token" in found.left_out["two"]
    assert "UNSET_TOKEN" in found.left_out["unset"]
    assert TOKEN not in repr(found)


def test_no_usable_source_is_an_error_that_names_each_cause(tmp_path):
    with peer(answers(401)) as source, pytest.raises(SourceError) as error:
        gather(STUDY, [Source(source.url, name="MN"), tmp_path / "ky.json", release_of("NY")], site="NY")
    assert "MN: It refused the token" in str(error.value)
    assert "ky.json: Cannot read" in str(error.value)


def test_the_targets_own_release_is_expected_in_a_network_and_warned_of_in_a_list(recwarn):
    releases = [release_of("NY"), release_of("MN")]
    found = gather(STUDY, [], network=releases, site="NY")
    assert list(found.left_out) == ["NY"] and not [each for each in recwarn if each.category is TranssmapWarning]
    for listed in (releases, [Source(given=each) for each in releases]):
        with pytest.warns(TranssmapWarning, match="NY is left out.*own release"):
            gather(STUDY, listed, site="NY")


def test_the_targets_own_site_is_not_asked_and_alone_is_no_error():
    with peer(answers(500)) as source, pytest.warns(TranssmapWarning, match="own release"):
        found = gather(STUDY, [Source(source.url, name="ny")], site="NY")
    assert (found.sources, list(found.left_out), source.requests) == ([], ["ny"], [])


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("http://agent.invalid:8101", "loopback only"),
        ("http://127.0.0.1.invalid", "loopback only"),
        ("https://me:hunter2@agent.invalid", "no user, password or query"),
        ("https://agent.invalid?token=hunter2", "no user, password or query"),
        ("agent.invalid:8101", "not a web address"),
        ("https://agent.invalid:99999", "not a web address"),
    ],
)
def test_a_bad_address_is_refused_before_any_request(url, message):
    with pytest.raises(ConfigError, match=message) as error:
        Source(url)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("sources", ["ky.json", ["https://agent.invalid"], [{"x": 1.0}]])
def test_what_is_not_a_list_of_sources_is_refused(sources):
    with pytest.raises(ConfigError):
        gather(STUDY, sources)


def test_releases_in_memory_need_no_web_client():
    code = f"""
import sys
from transsmap_coordinator.sources.gathering import gather
from transsmap_shared.study import Study
from transsmap_shared.release.wire import Release
gather(Study.model_validate_json({STUDY.model_dump_json()!r}), [Release.from_json({release_of("MN").to_json()!r})])
sys.exit("httpx" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
