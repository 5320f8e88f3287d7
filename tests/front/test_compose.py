"""No Docker engine is needed: each service's command runs as a process, in a folder that has its mounts."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from support.processes import free_port, serving
from transsmap_shared.service import certificates
from transsmap_shared.service.tls import client_context

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
SITES = [name for name in SERVICES if name != "setup"]
SERVING = [name for name in SITES if "serve" in SERVICES[name]["command"]]
HEALTH = SERVICES["coordinator"]["healthcheck"]["test"]


def mounts(name):
    return [volume.split(":")[:2] for volume in SERVICES[name]["volumes"]]


def test_docker_compose_accepts_the_file():
    program = shutil.which("docker-compose") or pytest.skip("needs docker-compose")
    subprocess.run([program, "config", "--quiet"], cwd=ROOT, check=True)


def test_each_container_mounts_only_its_own_rows_and_secrets():
    for name in SITES:
        shared = [source for source, _ in mounts(name) if not source.startswith((f"./deploy/{name}/", f"{name}-"))]
        assert shared == ["./deploy/study.toml"]
    assert all(Path(source).suffix in (".toml", ".sh") for source, _ in mounts("setup") if "/" in source)


def test_the_image_makes_every_volume_writable_for_its_user():
    for name, service in SERVICES.items():
        volumes = {place for source, place in mounts(name) if "/" not in source}
        assert volumes <= set(service["build"]["args"]["VOLUMES"].split())


@pytest.fixture
def clone(tmp_path):
    """deploy/ as git checks it out under umask 027, and with the CRLF setting that it has on Windows."""
    shutil.copytree(ROOT / "deploy", tmp_path / "origin" / "deploy")
    shutil.copy(ROOT / ".gitattributes", tmp_path / "origin")
    script = f"git init -q && git add . && git -c core.autocrlf=true checkout-index -a --prefix={tmp_path}/clone/"
    subprocess.run(script, shell=True, cwd=tmp_path / "origin", umask=0o027, check=True)
    return tmp_path / "clone"


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as the containers' user")
def test_the_containers_user_can_read_what_is_mounted_from_a_clone_made_under_umask_027(clone):
    def can_read(path, groups):
        who = {"user": 10001, "group": 10001, "extra_groups": groups}
        return subprocess.run(["cat", path.name], cwd=path.parent, capture_output=True, **who).returncode == 0

    for name, service in SERVICES.items():
        added = subprocess.check_output(
            f"CLONE_GID=$(id -g); echo {' '.join(service['group_add'])}", shell=True, text=True
        )
        for path in (clone / source for source, _ in mounts(name) if "/" in source):
            assert can_read(path, [int(group) for group in added.split()]) and not can_read(path, [])


class Network:
    """Each service's working folder. Its configs name loopback ports in place of the containers."""

    def __init__(self, clone):
        self.volumes, self.ports = clone.parent, {name: free_port() for name in SERVING}
        self.folders = {name: self._mount(name, clone) for name in SERVICES}

    def _mount(self, name, clone):
        for source, place in mounts(name):
            inside = self.volumes / name / place.lstrip("/")
            inside.parent.mkdir(parents=True, exist_ok=True)
            if "/" in source:
                text = (clone / source).read_bytes().decode()
                text = re.sub(r"https://(\w+):810\d", lambda m: f"https://localhost:{self.ports[m[1]]}", text)
                inside.write_bytes(re.sub(r"0\.0\.0\.0:810\d", f"127.0.0.1:{self.ports.get(name, 0)}", text).encode())
            else:
                (self.volumes / source).mkdir(exist_ok=True)
                inside.symlink_to(self.volumes / source)
        return self.volumes / name / SERVICES[name].get("working_dir", "/site").lstrip("/")

    def run(self, name):
        subprocess.run(SERVICES[name]["command"], cwd=self.folders[name], stdin=subprocess.DEVNULL, check=True)

    def serving(self, name, verify):
        program, *arguments = SERVICES[name]["command"]
        assert program == "transsmap"
        return serving(*arguments, url=f"https://localhost:{self.ports[name]}", verify=verify, cwd=self.folders[name])

    def health(self, name):
        """Whether Compose's check passes, and whether the image's own does, which is given no CA."""
        _, *command = (part.replace("/opt/transsmap", str(ROOT / "deploy")) for part in HEALTH)
        runs = (subprocess.run(each, cwd=self.folders[name], capture_output=True) for each in (command, command[:-1]))
        return {done.returncode == 0 for done in runs}

    def secrets(self):
        return {path: path.read_bytes() for path in self.volumes.glob("*-secrets/*")}


def test_the_services_commands_make_a_network_that_answers_the_readmes_curl_calls(clone, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "localhost")
    network = Network(clone)
    with monkeypatch.context() as long_ago:
        long_ago.setattr(certificates, "DAYS", -0.5)
        certificates.make_certificates(network.volumes / "authority", ["ky"])
    for name in ("ca.crt", "ky.crt", "ky.key"):
        shutil.copy(network.volumes / "authority" / name, network.volumes / "ky-secrets" / name.replace("ky", "tls"))
    with network.serving("ky", verify=False):
        assert network.health("ky") == {False}

    network.run("setup")
    secrets = network.secrets()
    network.run("setup")
    assert network.secrets() == secrets
    assert not any(path.stat().st_mode & 0o077 for path in secrets if path.suffix != ".crt")
    assert network.health("coordinator") == {False}
    own = network.folders["coordinator"] / "secrets"
    with ExitStack() as stack:
        for name in SERVING:
            stack.enter_context(network.serving(name, client_context(own / "ca.crt")))
            assert network.health(name) == {True}
        network.run("ms")
        network.run("ny")
        docs = (ROOT / "README.md").read_text()
        calls = docs[docs.index("api() {") :].split("```")[0].replace(":8100", f":{network.ports['coordinator']}")
        script = f"TOKEN=$(cat client.token)\n{calls}api /v1/sources\napi /v1/models/$ID"
        script = script.replace("curl -sS", "curl -w '\\n' -fsS")
        replies = subprocess.run(["sh", "-ec", script], cwd=own, check=True, stdout=subprocess.PIPE).stdout
        mine = ["transsmap", "fit", "site.toml", "--json"]
        small = json.loads(subprocess.check_output(mine, cwd=network.folders["ny"]))
    found, sources, fit = map(json.loads, replies.splitlines()[-3:])
    kinds = {each["name"]: each["kind"] for each in sources["sources"] if each["release_id"]}
    assert kinds == {"KY": "url", "MN": "url", "MS": "push", "NY": "push"}
    assert {*fit["weights"], *fit["left_out"]} == {"target", "KY", "MN", "MS", "NY"}
    assert all("privacy" in each for each in json.loads((own / "network.json").read_text())["model"]["releases"])
    assert fit["rows"] == 0 and small["rows"] < 50 and "KY" in small["weights"]
    assert 1 < found["lower"][0] < found["predictions"][0] < found["upper"][0] < 5
    report = (own / "report.html").read_text()
    assert "KY" in report and not re.search(r"(other|same) units", report + json.dumps(fit))
