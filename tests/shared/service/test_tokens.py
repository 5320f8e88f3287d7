import asyncio
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from transsmap_shared.errors import ConfigError
from transsmap_shared.service.database import Database
from transsmap_shared.service.tokens import SCHEMA, Tokens, parse_expiry


@pytest.fixture
def tokens(tmp_path):
    return Tokens(Database(tmp_path / "state", SCHEMA))


def identify(tokens, secret):
    return asyncio.run(tokens.identify(secret))


def test_only_the_exact_token_is_known_and_the_state_does_not_hold_it(tokens):
    secret = tokens.issue("KY", study="trial")
    found = identify(tokens, secret)
    assert (found.holder, found.study, found.status) == ("KY", "trial", "valid")
    for wrong in ("", secret[:-1], secret + "x", secret[:-1] + "AB"[secret[-1] == "A"], secret[:-1] + "é"):
        assert identify(tokens, wrong) is None
    assert secret[-43:].encode() not in tokens.database.path.read_bytes()


def test_tokens_are_revoked_by_id_or_by_holder_and_expire(tokens):
    secrets = [tokens.issue(holder) for holder in ("KY", "KY", "NY", "NY")]
    secrets.append(tokens.issue("MS", expires=datetime.now(UTC)))
    tokens.revoke(identify(tokens, secrets[0]).id)
    tokens.revoke("NY")
    statuses = [identify(tokens, secret).status for secret in secrets]
    assert statuses == ["revoked", "valid", "revoked", "revoked", "expired"]
    with pytest.raises(ConfigError, match="Did you mean 'KY'"):
        tokens.revoke("ky")


def test_a_check_waits_for_a_writer_without_stopping_the_event_loop(tokens):
    secret = tokens.issue("KY")

    async def check_while_locked(db):
        db.execute("BEGIN EXCLUSIVE")
        asyncio.get_running_loop().call_later(0.05, db.commit)
        return await tokens.identify(secret)

    with closing(sqlite3.connect(tokens.database.path)) as db:
        assert asyncio.run(check_while_locked(db)).holder == "KY"


@pytest.mark.parametrize("holder", ["", " ", "two\nlines", "x" * 101])
def test_a_holder_is_one_short_line(tokens, holder):
    with pytest.raises(ConfigError):
        tokens.issue(holder)


def test_an_expiry_is_a_span_or_a_date_in_the_future():
    assert abs(parse_expiry("36h") - datetime.now(UTC) - timedelta(days=1.5)) < timedelta(minutes=1)
    assert parse_expiry("2999-06-30") == parse_expiry("2999-06-30T02:00+02:00") == datetime(2999, 6, 30, tzinfo=UTC)
    for wrong in ("soon", "0d", "-1d", "2001-01-01", "999999w", "9999-12-31T23:59:59.999999"):
        with pytest.raises(ConfigError, match="--expires"):
            parse_expiry(wrong)
