"""A source's call: its table becomes a release."""

from collections.abc import Iterable

from transsmap_agent.disclosure import disclose
from transsmap_agent.disclosure.people import require_person
from transsmap_agent.kinds import Protection
from transsmap_agent.privacy import DEFAULT_DELTA, Budget
from transsmap_shared.data.dataset import Dataset, load_dataset
from transsmap_shared.data.digests import remembered
from transsmap_shared.data.figures import stopping
from transsmap_shared.errors import ConfigError, warn
from transsmap_shared.files import PathLike
from transsmap_shared.release.wire import Release
from transsmap_shared.study import Study
from transsmap_shared.table import TableLike, as_table


def release(
    study: Study | PathLike,
    table: TableLike,
    site: str,
    *,
    absent: Iterable[str] = (),
    exact: bool = False,
    secret: str | bytes = "",
    one_row_per_person: bool = False,
    epsilon: float | None = None,
    delta: float | None = None,
) -> Release:
    """Fit a source's model, and return the shared coefficients that the disclosure rules let out.

    They are capped, blurred and rounded, unless `exact`. The same rows and terms give the same answer. `secret` keys
    the blur: without one, a reader who knows every other cell can test guesses at the last.

    `absent` lists the study's columns that this site never records. `one_row_per_person` states that a column which
    looks like a repeating identifier is not one. With `epsilon`, the release is differentially private instead.

    This function keeps no state: the release is unsigned, nothing compares it with earlier ones, and no
    ledger records the privacy budget. A data owner should publish with `transsmap agent`, which does all three.
    """
    local = (study if isinstance(study, Study) else Study.load(study)).without(absent)
    site = str(site)  # one taken from a table's column may be a number
    _check_options(exact, secret, epsilon, delta)
    if one_row_per_person is not True:
        require_person(local, as_table(table), "pass one_row_per_person=True")
    budget = None if epsilon is None else Budget.of(epsilon, DEFAULT_DELTA if delta is None else delta)
    if (protection := Protection(exact, budget)).kind(local) == "private":
        return _private_release(protection, local, table, site, secret.encode() if isinstance(secret, str) else secret)
    data = load_dataset(local, table)
    _warn_if_far(data)
    found = disclose(data, exact=exact, secret=secret.encode() if isinstance(secret, str) else secret)
    if data.incomplete:
        warn(f"{data.shortfall}, and are left out.{data.remedy}")
    return remembered(found.release(site), data)


def _warn_if_far(data: Dataset) -> None:
    """Where the agent would stop until the owner confirms the column."""
    for far in stopping(data.study, data.map):
        warn(far.message(data.layout))


def _check_options(exact: object, secret: object, epsilon: float | None, delta: float | None) -> None:
    if not isinstance(exact, bool):
        raise ConfigError(f"'exact' is True or False, not {exact!r}.")
    if not isinstance(secret, str | bytes):
        raise ConfigError("'secret' is text or bytes, such as secrets.token_hex() gives. Keep it for later releases.")
    if delta is not None and epsilon is None:
        raise ConfigError("'delta' needs 'epsilon'. Without it the release would not be differentially private.")
    if exact and epsilon is not None:
        raise ConfigError("A differentially private release cannot be exact. Remove 'exact' or 'epsilon'.")


def _private_release(protection: Protection, study: Study, table: TableLike, site: str, secret: bytes) -> Release:
    prepared = protection.prepare(data := protection.load(study, table))
    _warn_if_far(data)
    if protection.budget:
        warn(
            "transsmap.release keeps no ledger: each call on the same rows spends the privacy budget again. "
            "Use `transsmap agent release` to have it counted and capped."
        )
    elif data.incomplete:
        warn(f"{data.shortfall}, and are left out.{data.remedy}")
    return remembered(prepared.release(site, secret), data)
