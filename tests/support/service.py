"""A real coordinator service, with a client for each role."""

from contextlib import ExitStack, contextmanager
from functools import cache

import httpx
import numpy as np

from support.processes import serving
from support.site import bearer
from support.small_network import rows_of, saved_fit, study_of
from transsmap_coordinator.server.models import Stored
from transsmap_coordinator.store import Store, now


class Served:
    """`analyst` and `ward` are clients with a token of that role, and `stranger` has none."""

    def __init__(self, target, service, stack, verify):
        self.target, self.service, self.url = target, service, service.url
        self.store, self._stack, self._verify = Store(target.folder / "state"), stack, verify
        self.tokens = {
            role: self.store.tokens.issue(name, role=role) for role, name in [("analyst", "ana"), ("predict", "ward 4")]
        }
        self.analyst, self.ward, self.stranger = map(self.client, (*self.tokens.values(), None))

    def client(self, token=None):
        options = {"trust_env": False, "timeout": 120, "verify": self._verify}
        return self._stack.enter_context(httpx.Client(base_url=self.url, headers=token and bearer(token), **options))

    def fit(self, **options):
        """The new model's id."""
        return self.analyst.post("/v1/fits", json=options).raise_for_status().json()["id"]

    def keep(self, model, id, *, approve=True):
        """Store a model that was fitted in this process, which is quicker than the service's own fit."""
        by = self.store.tokens.all()[0]
        self.store.add_model(id, Stored.of(model, id=id, created=now()).model_dump_json(), model.to_json(), by)
        if approve:
            self.store.approve(id, by)


@contextmanager
def served(target, tls=None):
    """`target` is a `support.network.Target`, and `tls` the context that trusts its certificate."""
    url = f"{'https' if tls else 'http'}://127.0.0.1:{target.port}"
    with serving("coordinator", "serve", target.config, url=url, verify=tls or True) as service, ExitStack() as stack:
        yield Served(target, service, stack, tls or True)


@cache
def cox_model():
    """With the predictors of `support.small_network`."""
    rows = rows_of()
    days = np.random.default_rng(2).exponential(400 * np.exp(-rows.y))
    study = study_of(outcome={"column": "y", "family": "cox", "time": "days"})
    return saved_fit(study, rows.assign(days=np.minimum(days, 365), y=(days < 365).astype(int)))
