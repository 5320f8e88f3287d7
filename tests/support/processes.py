"""Real `transsmap` processes for tests."""

import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

COMMAND = [sys.executable, "-m", "transsmap"]
PATIENCE = 120  # seconds; generous, because the machine may be busy


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def run(*arguments, check=True, **options):
    """Run a command to its end. With `check`, it must succeed."""
    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stderr
    return done


@dataclass
class Service:
    url: str
    process: subprocess.Popen
    log_file: Path

    @property
    def log(self):
        """All that the process has printed so far."""
        return self.log_file.read_text()

    def stop(self):
        """Ask for a clean shutdown, and return the exit code."""
        self.process.terminate()
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def serving(*arguments, url, verify=True, **options):
    """Run a `serve` command for the length of the block, which starts once `url`/healthz answers."""
    with tempfile.TemporaryDirectory() as folder:
        log_file = Path(folder, "log")
        with log_file.open("wb") as log:
            command = [*COMMAND, *map(str, arguments)]
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options)
        service = Service(url, process, log_file)
        try:
            _wait_for_health(service, verify)
            yield service
        finally:
            service.stop()


def _wait_for_health(service, verify):
    deadline = time.monotonic() + PATIENCE
    with httpx.Client(verify=verify, trust_env=False) as client:
        while service.process.poll() is None and time.monotonic() < deadline:
            try:
                client.get(f"{service.url}/healthz").raise_for_status()
                return
            except httpx.TransportError:
                time.sleep(0.05)
    raise AssertionError(f"The service did not come up:\n{service.log}")
