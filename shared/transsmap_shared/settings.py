"""TOML files checked against a model, with errors that name the key."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails

from transsmap_shared.errors import ConfigError, TranssmapError
from transsmap_shared.files import PathLike, read_small
from transsmap_shared.text import decode, did_you_mean

MAX_SETTINGS_BYTES = 1 << 20
CHOOSE = "CHOOSE:"
"""Begins a value that a drafted file leaves to its user. The rest of the value is the question."""

_DEEPEST_KEY = 8
_TYPING_SLIPS = {
    f'"{CHOOSE}': "Now that you have chosen, delete the line that says CHOOSE.",
    "[\u201c\u201d\u201e\u2018\u2019]": 'That line has curly quotation marks. Type them again as ".',
    "[\xa0\u2000-\u200d\u202f\u3000\ufeff]": "That line has a no-break or invisible space. Type its spaces again.",
    "^```": "Delete the ``` lines that came with a copy from a web page.",
    r"\\": "Put a Windows path in single quotes: 'C:\\data\\rows.csv'.",
    r"=\s*(True|TRUE|False|FALSE)\b": "Write true and false in small letters.",
    r"=\s*(?!true|false)[^\W\d]": "Put text in quotation marks.",
}


class Settings(BaseModel):
    """A frozen table of settings that refuses keys it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                hint = did_you_mean(str(key), cls.model_fields) or f" Use {', '.join(cls.model_fields)}."
                raise ValueError(f"unknown key {key!r}.{hint}")
        return given

    def nested_keys(self) -> Iterator[tuple[str, Any]]:
        """Each key with its value, in this table and in all those within it."""
        for key, value in self:
            yield key, value
            for inner in value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else [value]:
                if isinstance(inner, Settings):
                    yield from inner.nested_keys()


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path.expanduser()


def _not_blank(given: object) -> object:
    if isinstance(given, str) and not given.strip():
        raise ValueError("the path is empty. Give one, or remove the key.")
    return given


ConfigPath = Annotated[Path, BeforeValidator(_not_blank), AfterValidator(_beside_the_file)]
"""A path in a config file, which is relative to that file."""

S = TypeVar("S", bound=BaseModel)


def load_settings(kind: type[S], path: PathLike, error: type[TranssmapError] = ConfigError) -> S:
    return check_settings(kind, read_settings(path, error)[1], str(path), error, folder=Path(path).parent)


def read_settings(path: PathLike, error: type[TranssmapError] = ConfigError) -> tuple[str, dict[str, Any]]:
    """A TOML file's text and its keys, not yet checked."""
    text = decode(read_small(path, MAX_SETTINGS_BYTES, error))
    if text is None:
        raise error(f"{path} is not a text file. Save it as UTF-8.")
    text = re.sub("\r\n?", "\n", text)
    try:
        return text, tomllib.loads(text)
    except RecursionError:
        raise error(f"{path} is nested too deeply to be a settings file.") from None
    except ValueError as cause:
        raise error(f"{path} is not valid TOML: {cause}.{_slip(text, str(cause))}") from None


def _slip(text: str, complaint: str) -> str:
    """The likely cause, with a leading space. The line is not quoted, as it may hold a secret."""
    number = re.search(r"at line (\d+)", complaint)
    line = text.split("\n")[int(number[1]) - 1 if number else -1]
    return next((f" {advice}" for pattern, advice in _TYPING_SLIPS.items() if re.search(pattern, line)), "")


def check_settings(
    kind: type[S],
    content: Mapping[str, Any],
    origin: str,
    error: type[TranssmapError] = ConfigError,
    *,
    folder: Path = Path(),
) -> S:
    if choices := list(_open_choices(content)):
        raise error("\n".join(f"{origin}: {choice} Answer on the line that says CHOOSE." for choice in choices))
    try:
        return kind.model_validate(content, context={"folder": folder})
    except ValidationError as cause:
        # A list whose only item is wrong is also said to be too short.
        within = {each["loc"][:depth] for each in cause.errors() for depth in range(len(each["loc"]))}
        problems = [each for each in cause.errors() if each["type"] != "too_short" or each["loc"] not in within]
        raise error("\n".join(f"{origin}: {_describe(each)}" for each in problems)) from None


def _open_choices(content: object, *keys: object) -> Iterator[str]:
    if isinstance(content, str) and content.startswith(CHOOSE):
        yield f"{'.'.join(map(str, keys))}: {content.removeprefix(CHOOSE).strip()}"
    elif isinstance(content, Mapping | list) and len(keys) < _DEEPEST_KEY:
        for key, value in content.items() if isinstance(content, Mapping) else enumerate(content, 1):
            yield from _open_choices(value, *keys, key)


def _describe(problem: ErrorDetails) -> str:
    key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in problem["loc"])
    if problem["type"] == "missing":
        return f"the key '{key}' is missing. Add it."
    if problem["type"] == "string_pattern_mismatch":  # only a name has a pattern
        return f"{key}: a name is one line, without tabs or invisible characters. Type it again."
    message = problem["msg"].removeprefix("Value error, ")
    return f"{key}: {message}" if key else message
