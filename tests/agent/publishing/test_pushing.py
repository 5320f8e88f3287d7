import json

import pytest

from support.commands import invoke
from support.network import Target
from support.peer import answers, hangs_up, in_turn, peer, tunnels_to
from support.processes import serving
from support.site import Site
from transsmap_agent.config import SiteConfig
from transsmap_agent.publishing.pushing import obstacle, push
from transsmap_agent.publishing.state import State
from transsmap_shared.errors import ConfigError
from transsmap_shared.service.certificates import make_certificates
from transsmap_shared.service.tls import client_context

TAKEN = answers(200, b"{}")


@pytest.fixture
def site(tmp_path):
    (tmp_path / "push.token").write_text("tsm_secret\n")
    return Site(tmp_path)


def push_to(site, *urls, **keys):
    site.set_config({"push": [{"url": url, "token_file": "push.token"} for url in urls]}, **keys)
    config = SiteConfig.load(site.config)
    return push(config, State(config.state))


def test_a_site_with_no_port_releases_withdraws_and_returns_over_tls_through_a_proxy(site, tmp_path):
    target, certs = Target(tmp_path / "target"), tmp_path / "certs"
    make_certificates(certs, ["ny.invalid"])
    tls = {"cert": str(certs / "ny.invalid.crt"), "key": str(certs / "ny.invalid.key")}
    target.set_config(site="NY", tls=tls, sources={"MN": {"push": True}, "KY": {"file": "ky.json"}})
    token = invoke("coordinator", "token", target.config, "MN", "--role", "source").out
    (site.folder / "push.token").write_text(token)

    def fit():
        return json.loads(invoke("fit", target.config, "--json").out)

    url, trust = f"https://127.0.0.1:{target.port}", client_context(certs / "ca.crt")
    with (
        serving("coordinator", "serve", target.config, url=url, verify=trust),
        peer(tunnels_to(target.port, None)) as proxy,
    ):
        to = {"url": "https://ny.invalid", "token_file": "push.token", "ca": "certs/ca.crt", "proxy": proxy.url}
        site.set_config({"push": [to]})
        config = SiteConfig.load(site.config)
        assert obstacle(config, config.studies[0].push[0]) is None
        release = site.release()
        assert "release was delivered" in site.run("push")
        assert release["id"] in [each["id"] for each in fit()["releases"]]

        site.run("withdraw")
        assert "withdrawal was delivered" in site.run("push")
        assert "withdrawn" in fit()["left_out"]["MN"]

        assert site.release()["id"] == release["id"]
        site.run("push")
        assert "MN" in fit()["weights"]

        site.run("key", "--rotate")
        assert "key has changed since it was pinned" in site.refused("push")
    sent = [(entry["event"], entry["sent"]) for entry in site.audit() if entry["event"].startswith("push ")]
    assert sent == [
        *(("push delivered", what) for what in ("release", "withdrawal", "release")),
        ("push failed", "release"),
    ]


def test_a_push_is_audited_before_it_leaves_and_retried_and_one_failure_stops_no_other(site):
    document, bodies = site.run("release"), []

    def takes(request):
        bodies.append(request.body.decode().strip())
        TAKEN(request)

    with peer(in_turn(answers(503), hangs_up, takes)) as flaky, peer(answers(401)) as firm:
        good, bad = push_to(site, flaky.url, firm.url)
    assert (bodies, good.problem, len(firm.requests)) == ([document], None, 1)
    assert "refused the token" in str(bad)
    assert (flaky.requests[0].path, flaky.requests[0].headers["Authorization"]) == (
        "/v1/sources/-/release",
        "Bearer tsm_secret",
    )
    entries = site.audit()
    assert [(entry["event"], entry["to"]) for entry in entries[-4:]] == [
        ("push", flaky.url),
        ("push", firm.url),
        ("push delivered", flaky.url),
        ("push failed", firm.url),
    ]
    assert "tsm_secret" not in str(entries)


def test_what_is_no_receipt_is_no_delivery_and_a_reason_stays_one_line(site):
    site.run("release")
    reason = json.dumps({"detail": "No.\n\x1b[2J" + "x" * 5000}).encode()
    with peer(answers(200, b"<html>Please log in")) as portal, peer(answers(422, reason)) as rude:
        lost, refused = map(str, push_to(site, portal.url, rude.url))
    assert "not a coordinator's" in lost
    assert 'It says: "No.' in refused and refused.isprintable() and len(refused) < 1000


def test_a_push_never_makes_a_release(site):
    with pytest.raises(ConfigError, match="nowhere to push to"):
        push_to(site)
    with peer(TAKEN) as coordinator:
        (result,) = push_to(site, coordinator.url)
    assert "agent release" in str(result)
    assert not coordinator.requests


@pytest.mark.parametrize(
    ("to", "message"),
    [({"url": "http://ny.invalid", "token_env": "T"}, "loopback only"), ({"url": "https://ny.invalid"}, "token_file")],
)
def test_a_bad_entry_is_refused_with_the_config(site, to, message):
    site.set_config({"push": [to]})
    with pytest.raises(ConfigError, match=f"studies.1.push.1: .*{message}"):
        SiteConfig.load(site.config)
