"""Queries, against a real PostgreSQL that the tests start, and against SQLite."""

import sqlite3
from contextlib import closing

import psycopg
import pytest

import transsmap
from support.postgres import PASSWORD, postgres
from support.processes import run
from support.tables import STUDY, assert_reads_as_clean, clean, read, write_study
from transsmap_shared.errors import ConfigError, TableError
from transsmap_shared.settings import check_settings
from transsmap_shared.table import Table, TableSettings

COLUMNS = "cost numeric, dose float8, steps int, city text, grade int, ward char(5), smoker bool, age smallint"
QUERY = "select * from visits where city not like '%:x%' order by place"


@pytest.fixture(scope="module")
def server():
    with postgres() as address:
        with psycopg.connect(address, password=PASSWORD) as connection:
            connection.execute(f"create table visits ({COLUMNS}, place serial, seen date default now())")
            with connection.cursor().copy(f"copy visits ({', '.join(clean().columns)}) from stdin") as copy:
                for row in clean().rows():
                    copy.write_row(row)
        yield address


@pytest.fixture
def query(server, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    return lambda sql: Table(server, query=sql, password_env="DB_PASSWORD")


def test_a_query_gives_the_clean_release(query):
    assert_reads_as_clean(query(QUERY + ";"))
    from_query, from_frame = (transsmap.release(STUDY, table, site="A") for table in (query(QUERY), clean()))
    assert from_query.coefficients == pytest.approx(from_frame.coefficients)


def test_a_long_result_comes_whole(query):
    rows = read(query("select visits.* from visits, generate_series(1, 150)"))
    assert rows.lines.tolist() == list(range(2, 18_002))


@pytest.mark.parametrize(
    "sql", ["delete from visits returning *", "select *, setval('visits_place_seq', 1) from visits"]
)
def test_a_query_cannot_write(query, sql):
    with pytest.raises(TableError, match="one SELECT"):
        read(query(sql))
    assert len(read(query(QUERY))) == 120


def test_a_failure_names_its_cause_and_never_the_password(query, monkeypatch):
    with pytest.raises(TableError, match='relation "visit" does not exist'):
        read(query("select * from visit"))
    monkeypatch.setenv("DB_PASSWORD", "wrong-secret")
    with pytest.raises(TableError, match="password authentication failed") as caught:
        read(query(QUERY))
    assert "wrong-secret" not in str(caught.value)
    monkeypatch.delenv("DB_PASSWORD")
    with pytest.raises(ConfigError, match="DB_PASSWORD is not set"):
        read(query(QUERY))


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://reader:hunter2@127.0.0.1/db",
        "postgresql://reader@unit:hunter2@127.0.0.1/db",
        "postgresql://reader@127.0.0.1/db?password=hunter2",
        "postgresql://reader@127.0.0.1/db?sslmode=require&sslpassword=hunter2",
        "postgresql://reader@127.0.0.1/db?conninfo=user%3Da+password+%3D+hunter2",
        "postgresql://reader@127.0.0.1/db?%70assword=hunter2",
        "mysql://reader@127.0.0.1/db?passwd=hunter2",
        "mssql+pyodbc://127.0.0.1/db?driver=x;PWD=hunter2",
        "mssql+pyodbc:///?odbc_connect=DSN%3Dx%3BPWD%3Dhunter2",
        "databricks://127.0.0.1?access_token=hunter2",
        "DRIVER=x;UID=a;Pwd=hunter2",
    ],
)
def test_a_password_in_the_address_is_refused(address):
    with pytest.raises(ConfigError, match="password_env") as from_python:
        read(Table(address, query=QUERY))
    with pytest.raises(ConfigError, match="password_env") as from_config:
        check_settings(TableSettings, {"study": "study.toml", "database": address, "query": QUERY}, "site.toml")
    assert "hunter2" not in f"{from_python.value} {from_config.value}"


def test_an_option_that_names_a_file_is_no_password(query, server):
    address = f"{server}?passfile=/none&sslkey=/none&sslmode=disable"
    assert_reads_as_clean(Table(address, query=QUERY, password_env="DB_PASSWORD"))


def test_an_unused_column_may_hold_any_date(query):
    odd = "'infinity'::date a, '-infinity'::timestamptz b, '0044-03-15 BC'::timestamp c, '24:00'::time d"
    assert_reads_as_clean(query(f"select *, {odd}, array['infinity'::date] e from visits order by place"))


def test_init_and_check_take_a_query(server, query, tmp_path):
    drafted = run("init", server, "--query", QUERY, "--password-env", "DB_PASSWORD", "--outcome", "cost")
    assert 'ward = { levels = ["' in drafted.stdout and "seen" not in drafted.stdout
    write_study(tmp_path / "study.toml")
    keys = f'study = "study.toml"\ndatabase = "{server}"\nquery = "{QUERY}"\npassword_env = "DB_PASSWORD"'
    (tmp_path / "site.toml").write_text(f'site = "A"\n[[studies]]\n{keys}')
    assert "119 are usable" in run("check", tmp_path / "site.toml").stdout


def test_sqlite_is_opened_for_reading_only(tmp_path):
    path = tmp_path / "my rows #1.db"
    with pytest.raises(TableError, match="unable to open"):
        read(Table(f"sqlite:///{path}", query="select * from visits"))
    assert not path.exists()
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"create table visits ({COLUMNS})")
        database.executemany("insert into visits values (?, ?, ?, ?, ?, ?, ?, ?)", clean().rows())
    assert_reads_as_clean(Table(f"sqlite:///{path}", query="select * from visits"))
