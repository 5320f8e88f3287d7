"""The analyst's pages that take a table: validating and publishing. It is read in a worker, and is not kept."""

import io
import re
import zipfile
from functools import partial
from pathlib import Path

from anyio import to_thread
from fastapi import APIRouter, Response
from starlette.datastructures import UploadFile

from transsmap_coordinator.config import CoordinatorConfig
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.publication.writing import GIVES_AWAY, RISK, Publication, refusal
from transsmap_coordinator.report import render_validation
from transsmap_coordinator.report.edition import Edition
from transsmap_coordinator.server.bodies import download, invalid, report_reply
from transsmap_coordinator.server.models import describe, load
from transsmap_coordinator.server.pages.fields import typed_number
from transsmap_coordinator.server.pages.visits import PageRoute, Visit, letting_in
from transsmap_coordinator.server.service import ANALYSTS
from transsmap_coordinator.server.validations import Checks, on_record
from transsmap_coordinator.store import Store
from transsmap_coordinator.validation import scoring
from transsmap_shared.errors import TableError, TranssmapError
from transsmap_shared.files import scratch_folder
from transsmap_shared.service.tokens import Token

router = APIRouter(prefix="/analyst/models/{id}", route_class=PageRoute, dependencies=[letting_in(ANALYSTS)])


@router.post("/validate")
async def validate(id: str, visit: Visit) -> Response:
    with scratch_folder() as folder:  # made here, so that it goes even if the worker is ended
        if not (path := await _saved_table(visit, folder)):
            raise invalid("Choose a file of new rows, with their outcomes.")
        checks, (id, model) = _checks(visit), await load(id, visit)
        found = await on_record(partial(_validated, model, path, checks), id, visit)
    return report_reply(await to_thread.run_sync(render_validation, model, found, id, f"../{id}"))


@router.get("/publish")
async def ask_to_publish(id: str, visit: Visit) -> Response:
    listed, model = await describe(id, visit)
    words = {"refusal": refusal(model), "gives_away": GIVES_AWAY, "risk": RISK}
    return visit.page("publish.html", 200, listed=listed, edition=Edition(model, public=True), **words)


@router.post("/publish")
async def publish(id: str, visit: Visit) -> Response:
    at, why, (id, model) = _checks(visit).at, visit.field("override")[:500], await load(id, visit)
    with scratch_folder() as folder:
        job = partial(_published, visit.config, model, await _saved_table(visit, folder), at, why, visit.token, id)
        return download(await visit.service.validator.run(job), "publication.zip", "application/zip")


async def _saved_table(visit: Visit, folder: Path) -> Path | None:
    table = visit.sent.get("table")
    if not (isinstance(table, UploadFile) and table.filename):
        return None
    path = folder / (re.sub(r"[^\w.-]", "_", table.filename, flags=re.ASCII)[-100:].lstrip(".") or "rows")
    await to_thread.run_sync(path.write_bytes, await table.read())
    return path


def _checks(visit: Visit) -> Checks:
    given = {key: text for key in Checks.model_fields if (text := visit.field(key))}
    try:
        return Checks.model_validate({key: text if key == "by" else typed_number(text) for key, text in given.items()})
    except ValueError:
        raise invalid("Give a threshold from 0 to 1 and a time in plain digits, or leave them empty.") from None


def _validated(model: FittedModel, path: Path, checks: Checks) -> scoring.Validation:
    try:
        return scoring.validate(model, path, **checks.model_dump())
    except TranssmapError as error:  # it may quote a cell, on a page for the analyst who sent that cell
        raise invalid(str(error).replace(str(path), path.name)) from None


def _published(
    config: CoordinatorConfig, model: FittedModel, new: Path | None, at: float | None, why: str, by: Token, id: str
) -> bytes:
    """A zip of what `transsmap publish` writes. `why` is the reason for an override, if any."""
    try:
        publication = Publication.of(config, model, new=new, at=None if at is None else [at])
        publication.record(Store(config.state), why, by, id)
    except TranssmapError as error:
        if isinstance(error, TableError) and not (new and str(new) in str(error)):
            raise  # it may quote one of the site's own cells
        raise invalid(str(error).replace(str(new), new.name) if new else str(error)) from None
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, page in publication.pages.items():
            archive.writestr(name, page)
    return content.getvalue()
