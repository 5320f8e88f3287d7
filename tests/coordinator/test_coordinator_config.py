import re

import pytest
import tomli_w

from transsmap_agent.config import SiteConfig
from transsmap_coordinator.config import CoordinatorConfig, SourceSettings
from transsmap_coordinator.sources.published import Published
from transsmap_shared.errors import ConfigError

URL = {"url": "https://mn.invalid"}


def load(folder, **keys):
    (folder / "coordinator.toml").write_text(tomli_w.dumps({"study": "study.toml", **keys}))
    return CoordinatorConfig.load(folder / "coordinator.toml")


def test_a_source_inherits_outbound_and_paths_are_beside_the_file(tmp_path):
    outbound = {"ca": "ca.crt", "proxy": "http://me:hunter2@proxy.invalid:3128"}
    config = load(tmp_path, outbound=outbound, sources={"St. Mary's": URL, "KY": URL | {"proxy": "", "ca": "ky.crt"}})
    usual, own = map(config.source, config.sources)
    assert (usual.name, usual.ca, usual.proxied) == ("St. Mary's", tmp_path / "ca.crt", True)
    assert (own.ca, own.proxied) == (tmp_path / "ky.crt", False)
    assert config.state == tmp_path / "state"
    assert "hunter2" not in repr(config)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({}, "either 'url' or 'file'"),
        (URL | {"file": "mn.json"}, "either 'url' or 'file'"),
        (URL | {"token_file": "a", "token_env": "B"}, "one place"),
        (URL | {"token": "hunter2"}, "unknown key 'token'"),
        (URL | {"public_key": "abc"}, "transsmap agent key"),
        (URL | {"proxy": "me:hunter2@proxy"}, "'proxy' is not a web address"),
        (URL | {"push": True}, "Give one of them"),
        ({"published": "lee.toml", "public_key": "A" * 43 + "="}, "not signed"),
        ({"url": "http://mn.invalid"}, "loopback only"),
    ],
)
def test_an_error_names_the_source_and_no_secret(tmp_path, source, message):
    with pytest.raises(ConfigError, match=f"sources.MN.*{message}") as error:
        load(tmp_path, sources={"MN": source})
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("page", ["coordinator.md", "deployment.md"])
def test_the_docs_sample_configs_load(pytestconfig, tmp_path, page):
    samples = re.findall(r"```toml\n(.*?)```", (pytestconfig.rootpath / "docs" / page).read_text(), re.S)
    assert samples
    for sample in samples:
        (tmp_path / "sample.toml").write_text(sample)
        kind = SiteConfig if "[[studies]]" in sample else Published if "[effects]" in sample else CoordinatorConfig
        assert kind.load(tmp_path / "sample.toml")


def test_the_docs_name_every_key(pytestconfig):
    pages = (pytestconfig.rootpath / "docs" / f"{name}.md" for name in ("coordinator", "tables", "joining"))
    page = "".join(each.read_text(encoding="utf-8") for each in pages)
    keys = [*CoordinatorConfig.model_fields, *SourceSettings.model_fields]
    assert [key for key in keys if not re.search(rf"[`.\[]{key}[`.\]]", page)] == []
