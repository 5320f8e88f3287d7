"""Fits for the service: one at a time, within a time limit, and stored before they are acknowledged."""

import asyncio
import re
import secrets
from dataclasses import dataclass
from functools import partial

from anyio import to_thread
from fastapi import HTTPException

from transsmap_coordinator.config import CoordinatorConfig, FitOptions
from transsmap_coordinator.run import run_fit
from transsmap_coordinator.server.bodies import FitState, Stored, invalid
from transsmap_coordinator.server.monitor import Monitor
from transsmap_coordinator.server.worker import Worker
from transsmap_coordinator.store import Store
from transsmap_shared.clock import now
from transsmap_shared.errors import SourceError, StorageError, TableError, TranssmapError
from transsmap_shared.service.app import failure, refusal
from transsmap_shared.service.logs import log, log_failure
from transsmap_shared.service.tokens import Token
from transsmap_shared.text import fold

MAX_FITS = 16  # running or waiting
REMEMBERED_FITS = 50

_PLAIN_CAUSES = ("there are no rows", "every value is missing", "no row meets where", "a code for a missing value")
_DOCTOR = "The service's operator can run `transsmap doctor`, which gives the details."


@dataclass
class Fit:
    state: FitState
    fitting: asyncio.Task[tuple[str, str]]
    """Can be cancelled, unlike the storing that follows it."""
    end: asyncio.Task[str | HTTPException]
    """The stored model's summary, or why there is none."""


class Fitter:
    def __init__(self, config: CoordinatorConfig, store: Store, monitor: Monitor) -> None:
        self._config, self._store, self._monitor = config, store, monitor
        self._worker = Worker(config.limits.fit_seconds)
        self._fits: dict[str, Fit] = {}
        self._count = 0
        monitor.fitting.set_function(lambda: self._count)

    def start(self, options: FitOptions, by: Token) -> Fit:
        if isinstance(options.folds, str) and options.folds not in ("loo", self._config.folds):
            raise invalid('Give a count or "loo". A column of folds can be named in the config only.', "folds")
        if self._count >= MAX_FITS:
            raise refusal(429, f"{MAX_FITS} fits are already running or waiting. Try again later, or cancel one.")
        state = FitState(id=secrets.token_hex(8), holder=by.holder, asked=now())
        job = partial(_fitted, self._config, options, state.id)
        fitting = asyncio.create_task(self._worker.run(job, state.advance))
        self._count += 1
        for ended in [id for id, fit in self._fits.items() if fit.end.done()][:-REMEMBERED_FITS]:
            del self._fits[ended]
        self._fits[state.id] = Fit(state, fitting, asyncio.create_task(self._finish(state, fitting, by)))
        return self._fits[state.id]

    def recent(self) -> list[FitState]:
        """Those since the service started, the newest first."""
        return [fit.state for fit in reversed(self._fits.values())]

    def find(self, id: str) -> Fit:
        if id not in self._fits:
            raise HTTPException(404, "No recent fit has that id. If it gave a model, that has the same id.")
        return self._fits[id]

    async def cancel(self, id: str, by: Token) -> FitState:
        """A fit that has ended stays as it is."""
        fit = self.find(id)
        if fit.fitting.cancel():
            await to_thread.run_sync(self._store.note, by, "cancelled a fit", id)
        await asyncio.wait([fit.end])
        return fit.state

    async def _finish(self, state: FitState, fitting: asyncio.Task[tuple[str, str]], by: Token) -> str | HTTPException:
        try:
            summary, document = await fitting
            await to_thread.run_sync(self._store.add_model, state.id, summary, document, by)
            state.state = "stored"
            return summary
        except asyncio.CancelledError:
            state.state = "cancelled"
            return HTTPException(409, "The fit was cancelled.")
        except Exception as error:
            if not isinstance(error, HTTPException):
                log_failure(error)
            refused = error if isinstance(error, HTTPException) else failure(error)
            state.state, state.problem = "failed", refused.detail
            return refused
        finally:
            self._count -= 1
            state.step = None
            self._monitor.fits.labels(state.state).inc()
            log("fit", model=state.id, holder=by.holder, outcome=state.state)


def _fitted(config: CoordinatorConfig, options: FitOptions, id: str) -> tuple[str, str]:
    """A new model's summary and its file. This runs in the worker."""
    try:
        model = run_fit(config, options)
        summary = Stored.of(model, id=id, created=now())
    except StorageError:
        raise
    except TranssmapError as error:
        log("fit failed", kind=type(error).__name__)
        detail = _without_cells(config, error) if isinstance(error, TableError) else str(error)
        raise HTTPException(424 if isinstance(error, SourceError) else 409, detail) from None
    for event, causes in {"source left out": model.left_out, "source stale": model.stale}.items():
        for site, cause in causes.items():
            log(event, model=id, site=site, cause=cause)
    return summary.model_dump_json(), model.to_json()


def _without_cells(config: CoordinatorConfig, error: TableError) -> str:
    """The message may quote a cell, so the cause is found anew and told in the study's and the config's own words."""
    study, table = config.load_study(), config.table()
    columns = list(
        dict.fromkeys(each for name in filter(None, [*study.variables, study.id]) for each in config.behind(name))
    )
    try:
        header = list(map(fold, table.open(columns).header))
    except TableError as unopened:  # no cell has been read yet, except by a database
        return f"The query failed. {_DOCTOR}" if config.query else str(unopened)
    if lacking := [repr(name) for name in columns if header.count(fold(name)) != 1]:
        return f"{table.name} lacks these columns, or has them twice: {', '.join(lacking)}. {_DOCTOR}"
    named = ", ".join(repr(name) for name in dict.fromkeys([*study.variables, *columns]) if repr(name) in str(error))
    row = re.match(rf"{re.escape(table.name)}, (row \d+)", str(error))
    causes = [cause for cause in _PLAIN_CAUSES if cause in str(error)] or [
        "a cell cannot be read as the study describes"
    ]
    return f"{row[0] if row else table.name}: {causes[0]}. {f'Look at {named}. ' * bool(named)}{_DOCTOR}"
