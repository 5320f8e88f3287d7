"""A source's call: its table becomes a release."""

from collections.abc import Iterable

from transsmap_agent.disclosure.people import require_person
from transsmap_agent.kinds import Protection
from transsmap_agent.privacy import DEFAULT_DELTA, Budget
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
    """Fit a source's model, and return its shared coefficients, protected so that they may leave the site.

    The release is differentially private if the study gives figures for every column, and otherwise it is blurred. This
    function keeps no state: the release is unsigned, each call draws fresh noise, and no ledger counts the draws. A
    data owner should release with `transsmap agent`, which signs, stores and counts them.

    Parameters
    ----------
    study
        A `Study`, or the path of its file.
    table
        The site's rows, as a frame, a path or a `Table`.
    site
        The name on the release.
    absent
        The study's columns that this site never records.
    exact
        Whether to release the coefficients with no noise.
    secret
        For simulations and tests. With one, the same rows and study get the same noise. The proof is for the noise that
        is drawn without one.
    one_row_per_person
        Your word that a column which looks like a repeating identifier is not one.
    epsilon
        The guarantee, in place of the default of at most 3. With one, the release is private or refused.
    delta
        The guarantee's δ, which is 1e-6 by default. It needs `epsilon`.

    Returns
    -------
    Release
        Its `kind` is "private", "blurred" or "exact".

    Raises
    ------
    DisclosureError
        If the site has too few people, or the rules let nothing out.

    Examples
    --------
    >>> release = transsmap.release("study.toml", "leeds.csv", "leeds")
    >>> release.kind
    'private'
    """
    local = (study if isinstance(study, Study) else Study.load(study)).without(absent)
    _check_options(exact, secret, epsilon, delta)
    if one_row_per_person is not True:
        require_person(local, as_table(table), "pass one_row_per_person=True")
    budget = None if epsilon is None else Budget.of(epsilon, DEFAULT_DELTA if delta is None else delta)
    protection = Protection(exact, budget)
    data = protection.load(local, table)
    for far in stopping(data.study, data.map):  # where the agent would stop until the owner confirms the column
        warn(far.message(data.layout))
    prepared = protection.prepare(data)
    if budget:
        warn(
            "transsmap.release keeps no ledger: each call on the same rows spends the privacy budget again. "
            "Use `transsmap agent release` to have it counted and capped."
        )
    elif data.incomplete:
        warn(f"{data.shortfall}, and are left out.{data.remedy}")
    key = secret.encode() if isinstance(secret, str) else secret
    return remembered(prepared.release(str(site), key), data)  # a name taken from a table's column may be a number


def _check_options(exact: object, secret: object, epsilon: float | None, delta: float | None) -> None:
    if not isinstance(exact, bool):
        raise ConfigError(f"'exact' is True or False, not {exact!r}.")
    if not isinstance(secret, str | bytes):
        raise ConfigError("'secret' is text or bytes, such as secrets.token_hex() gives. Keep it for later releases.")
    if delta is not None and epsilon is None:
        raise ConfigError("'delta' needs 'epsilon'. Without it the release would not be differentially private.")
    if exact and epsilon is not None:
        raise ConfigError("A differentially private release cannot be exact. Remove 'exact' or 'epsilon'.")
