"""The service as a whole: its routes behind the guard, and its pages."""

import gc
import warnings
from importlib.metadata import version

from transsmap_coordinator.config import CoordinatorConfig
from transsmap_coordinator.server import api_page, fits, inputs, members, models, pages, predictions, validations
from transsmap_coordinator.server.service import Service
from transsmap_shared.errors import TranssmapWarning
from transsmap_shared.service.app import new_app
from transsmap_shared.service.gate import Gate
from transsmap_shared.service.guard import Guard
from transsmap_shared.service.listener import listening

# A browser sends no bearer token for a page. The pages for people ask for a sign-in themselves.
_OPEN_PATHS = f"/healthz|{api_page.PATHS}|{pages.PATHS}"


def serve(config: CoordinatorConfig) -> None:
    with listening(config) as listener, warnings.catch_warnings():
        warnings.simplefilter("ignore", TranssmapWarning)  # they may quote a cell
        # The schema's one server is relative, so that it holds under a proxy's prefix.
        app = new_app("transsmap coordinator", version=version("transsmap"), openapi_url=None, servers=[{"url": "."}])
        app.state.service = service = Service(config)
        for part in (predictions, inputs, fits, models, validations, members, api_page, pages):
            app.include_router(part.router)
        gate, count = Gate(service.store.tokens), service.monitor.count_reply
        gc.freeze()  # else the collector keeps walking the libraries' objects, which never die
        listener.serve(Guard(app, gate, max_body=config.limits.body_bytes, open_paths=_OPEN_PATHS, on_reply=count))
