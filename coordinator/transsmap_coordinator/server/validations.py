"""Validating and publishing a stored model. New rows are read in a worker, and nothing of them is kept."""

import io
import re
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from anyio import to_thread
from fastapi import HTTPException

from transsmap_coordinator.config import CoordinatorConfig
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.publication.writing import Publication
from transsmap_coordinator.report import render_validation
from transsmap_coordinator.server.bodies import Checks, Trial, parse_rows
from transsmap_coordinator.server.models import Models
from transsmap_coordinator.server.predictions import columns_of
from transsmap_coordinator.server.worker import Worker
from transsmap_coordinator.store import Store
from transsmap_coordinator.validation.scoring import Validation, validate
from transsmap_shared.errors import TableError, TranssmapError
from transsmap_shared.files import scratch_folder
from transsmap_shared.service.tokens import Token
from transsmap_shared.wording import counted

Found = tuple[str, str]
"""A validation as it is sent, and a few words on it for the record."""

_BAD_ROWS = (
    "The rows cannot be read as the study describes them, or too few are complete. Each needs the outcome and "
    "the model's inputs. `transsmap validate` on the same rows, or the model's page, says where."
)


class Validator:
    def __init__(self, config: CoordinatorConfig, store: Store, models: Models) -> None:
        self._config, self._store, self._models = config, store, models
        self._worker = Worker(config.limits.fit_seconds)

    async def on_body(self, id: str, by: Token, body: bytes) -> str:
        """The figures, in JSON."""
        trial = await to_thread.run_sync(parse_rows, Trial, body, self._config.limits.rows)
        return await self._run(id, by, partial(_on_rows, trial))

    async def on_file(self, id: str, by: Token, name: str, content: bytes, checks: Checks) -> str:
        """The report, in HTML."""
        with scratch_folder() as folder:  # made here, so that it goes even if the worker is ended
            path, id = await _kept(folder, name, content), (await self._models.find(id, by)).id
            return await self._run(id, by, partial(_on_file, path, checks, id))

    async def publish(self, id: str, by: Token, upload: tuple[str, bytes] | None, at: float | None, why: str) -> bytes:
        """A zip of what `transsmap publish` writes. `why` is the reason for an override, if any."""
        model = await self._models.load(id := (await self._models.find(id, by)).id)
        with scratch_folder() as folder:
            path = await _kept(folder, *upload) if upload else None
            return await self._worker.run(partial(_published, self._config, model, path, at, why, by, id))

    async def _run(self, id: str, by: Token, job: Callable[[FittedModel], Found]) -> str:
        id = (await self._models.find(id, by)).id
        reply, words = await self._worker.run(partial(job, await self._models.load(id)))
        await to_thread.run_sync(self._store.note, by, "validated", id, words)
        return reply


async def _kept(folder: Path, name: str, content: bytes) -> Path:
    path = folder / (re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)[-100:].lstrip(".") or "rows")
    await to_thread.run_sync(path.write_bytes, content)
    return path


def _published(
    config: CoordinatorConfig, model: FittedModel, new: Path | None, at: float | None, why: str, by: Token, id: str
) -> bytes:
    try:
        publication = Publication.of(config, model, new=new, at=None if at is None else [at])
        publication.record(Store(config.state), why, by, id)
    except TranssmapError as error:
        if isinstance(error, TableError) and not (new and str(new) in str(error)):
            raise  # it may quote one of the site's own cells
        raise HTTPException(422, str(error).replace(str(new), new.name) if new else str(error)) from None
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, page in publication.pages.items():
            archive.writestr(name, page)
    return content.getvalue()


def _on_rows(trial: Trial, model: FittedModel) -> Found:
    study = model.study
    names = [*study.variables, *filter(None, [study.id, trial.by])]
    try:
        found = validate(
            model, columns_of(trial.rows, names, model.layout), **trial.model_dump(include={*Checks.model_fields})
        )
    except TranssmapError as error:
        detail = _BAD_ROWS if isinstance(error, TableError) else str(error)  # that one quotes cells
        raise HTTPException(422, [{"loc": [], "msg": detail, "type": "value_error"}]) from None
    return found.model_dump_json(), _in_short(found)


def _on_file(path: Path, checks: Checks, id: str, model: FittedModel) -> Found:
    try:
        found = validate(model, path, **checks.model_dump())
    except TranssmapError as error:  # it may quote a cell, on a page for the analyst who sent that cell
        raise HTTPException(422, str(error).replace(str(path), path.name)) from None
    return render_validation(model, found, id, f"../{id}"), _in_short(found)


def _in_short(found: Validation) -> str:
    return f"{found.word}, on {counted(found.rows, 'row')}"
