import subprocess
import sys

import opendp.prelude as dp
import pytest

from transsmap_agent.privacy import Budget, epsilon_of
from transsmap_agent.privacy.noise import gaussian
from transsmap_shared.errors import ConfigError


@pytest.mark.parametrize("delta", [1e-30, 1e-9, 1e-6, 1e-2])
@pytest.mark.parametrize("epsilon", [0.001, 0.1, 1, 4, 50])
def test_rho_is_nearly_the_most_that_opendp_allows(epsilon, delta):
    rho = Budget.of(epsilon, delta).rho
    profile = dp.c.make_zCDP_to_approxDP(gaussian((2 * rho) ** -0.5)).map(1.0)
    assert delta * 0.999 < profile.delta(float(epsilon)) <= delta
    assert epsilon_of(rho, delta) == pytest.approx(epsilon, rel=1e-6)


def test_one_release_at_four_costs_as_much_as_twelve_at_one():
    assert Budget.of(4).rho // Budget.of(1).rho == 12
    assert Budget.of(1).rho == pytest.approx(0.024355, abs=2e-6)
    assert epsilon_of(0) == 0


@pytest.mark.parametrize("bad", [0, -1, float("nan"), float("inf"), 1e7, "1", True, None])
def test_a_meaningless_budget_is_refused(bad):
    with pytest.raises(ConfigError, match="epsilon must be a number"):
        Budget.of(bad)
    with pytest.raises(ConfigError, match="delta must be a number"):
        Budget.of(1, bad)


def test_a_budget_is_worked_out_without_opendp():
    code = "import sys, transsmap_agent.privacy as p; p.Budget.of(1); sys.exit('opendp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_noise_is_drawn_without_the_slow_imports_of_opendps_extras():
    code = "import sys, transsmap_agent.privacy as p; p.Noise().normal(1); sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
