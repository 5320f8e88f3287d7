"""Coefficients become a release."""

import secrets
from collections.abc import Mapping
from datetime import UTC, datetime

from transsmap_shared.release.sequence import next_sequence
from transsmap_shared.release.wire import FORMAT, Guarantee, Release
from transsmap_shared.settings import check_settings
from transsmap_shared.study import Study


def new_release(
    study: Study,
    site: str,
    coefficients: Mapping[str, float | None],
    privacy: Guarantee | None = None,
    *,
    errors: Mapping[str, float | None] | None = None,
    exact: bool = False,
    **more: object,
) -> Release:
    """An unsigned release, dated today. What `coefficients` lacks is null, and so is its error.

    `more` holds any other fields of `Release`, such as `people`.
    """
    values = {name: coefficients.get(name) for name in study.released_names}
    fields = {
        "format": FORMAT,
        "id": secrets.token_hex(16),
        "site": site,
        "study": study.name,
        "fingerprint": study.fingerprint,
        "date": datetime.now(UTC).date().isoformat(),
        "sequence": next_sequence(),
        "coefficients": values,
        "errors": None if errors is None else {k: None if v is None else errors.get(k) for k, v in values.items()},
        "exact": exact,
        "privacy": privacy,
        "meanings": study.meanings,
    }
    return check_settings(Release, fields | more, "release")
