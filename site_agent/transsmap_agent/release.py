"""Coefficients become a release."""

import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from transsmap_shared.release.sequence import next_sequence
from transsmap_shared.release.wire import FORMAT, Guarantee, Release
from transsmap_shared.settings import check_settings
from transsmap_shared.study import Study


def heading(study: Study, site: str) -> dict[str, Any]:
    """The fields that name a new release of any kind, dated today."""
    return {
        "format": FORMAT,
        "id": secrets.token_hex(16),
        "site": site,
        "study": study.name,
        "fingerprint": study.fingerprint,
        "date": datetime.now(UTC).date().isoformat(),
        "sequence": next_sequence(),
    }


def new_release(
    study: Study,
    site: str,
    coefficients: Mapping[str, float | None],
    privacy: Guarantee | None = None,
    *,
    errors: Mapping[str, float | None] | None = None,
    **more: object,
) -> Release:
    """An unsigned release. What `coefficients` lacks is null, and so is its error.

    `more` holds any other fields of `Release`, such as `people` or `exact`.
    """
    values = {name: coefficients.get(name) for name in study.released_names}
    errors = None if errors is None else {name: None if values[name] is None else errors.get(name) for name in values}
    fields = {"coefficients": values, "errors": errors, "privacy": privacy, "meanings": study.meanings}
    return check_settings(Release, heading(study, site) | fields | more, "release")
