import shutil

import pytest
from hypothesis import HealthCheck, settings
from playwright.sync_api import sync_playwright

from transsmap_agent.privacy.noise import Noise

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


_noise_of = Noise.of


@pytest.fixture(scope="session", autouse=True)
def keyed_noise():
    """So that no test fails by chance, a draw in this process that has no secret is given one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Noise, "of", lambda data, settings, secret: _noise_of(data, settings, secret or b"tests"))
        yield


@pytest.fixture
def fresh_noise(monkeypatch):
    """For a test of the noise that users get."""
    monkeypatch.setattr(Noise, "of", _noise_of)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)
