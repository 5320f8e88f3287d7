"""A settings file as people type and paste it loads, or its message names the slip."""

import pytest
from pydantic import Field

from transsmap_shared.errors import ConfigError
from transsmap_shared.settings import ConfigPath, Settings, check_settings, load_settings


class Entry(Settings):
    data: ConfigPath


class Config(Settings):
    entries: tuple[Entry, ...] = Field(min_length=1)


def load(folder, text):
    (folder / "config.toml").write_bytes(text.encode())
    return load_settings(Config, folder / "config.toml")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_any_line_end_will_do(end, tmp_path):
    assert load(tmp_path, f'[[entries]]{end}data = "a.csv"{end}').entries[0].data == tmp_path / "a.csv"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("data = \u201ca.csv\u201d", "curly quotation marks"),
        ('data =\xa0"a.csv"', "no-break"),
        ("```", "web page"),
        (r'data = "C:\data\a.csv"', "single quotes"),
        ("data = True", "small letters"),
        ("data = a.csv", "text in quotation marks"),
        ('data = ""', "entries.1.data: the path is empty"),
    ],
)
def test_a_slip_gets_one_line_that_names_it(line, message, tmp_path):
    with pytest.raises(ConfigError, match=message) as caught:
        load(tmp_path, f"[[entries]]\n{line}\n")
    assert "\n" not in str(caught.value)


def test_a_choice_left_open_at_any_depth_is_refused_with_its_question():
    with pytest.raises(ConfigError, match=r"site: studies\.1\.columns\.age: Which is it\? Answer on the line"):
        check_settings(Settings, {"studies": [{"columns": {"age": "CHOOSE: Which is it?"}}]}, "site")
