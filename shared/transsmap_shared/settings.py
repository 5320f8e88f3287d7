"""TOML files checked against a model, with errors that name the key."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator
from pydantic_core import ErrorDetails

from transsmap_shared.errors import ConfigError, TranssmapError
from transsmap_shared.files import PathLike, read_small
from transsmap_shared.text import decode, did_you_mean

MAX_SETTINGS_BYTES = 1 << 20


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


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path.expanduser()


ConfigPath = Annotated[Path, AfterValidator(_beside_the_file)]
"""A path in a config file, which is relative to that file."""

S = TypeVar("S", bound=BaseModel)


def load_settings(kind: type[S], path: PathLike, error: type[TranssmapError] = ConfigError) -> S:
    text = decode(read_small(path, MAX_SETTINGS_BYTES, error))
    if text is None:
        raise error(f"{path} is not a text file. Save it as UTF-8.")
    try:
        content = tomllib.loads(text)
    except RecursionError:
        raise error(f"{path} is nested too deeply to be a settings file.") from None
    except ValueError as cause:
        escapes = "\\" in text
        hint = " Put a Windows path in single quotes: 'C:\\data\\rows.csv'." if escapes else ""
        raise error(f"{path} is not valid TOML: {cause}.{hint}") from None
    return check_settings(kind, content, str(path), error, folder=Path(path).parent)


def check_settings(
    kind: type[S],
    content: Mapping[str, Any],
    origin: str,
    error: type[TranssmapError] = ConfigError,
    *,
    folder: Path = Path(),
) -> S:
    try:
        return kind.model_validate(content, context={"folder": folder})
    except ValidationError as cause:
        raise error("\n".join(f"{origin}: {_describe(each)}" for each in cause.errors())) from None


def _describe(problem: ErrorDetails) -> str:
    key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in problem["loc"])
    if problem["type"] == "missing":
        return f"the key '{key}' is missing. Add it."
    if problem["type"] == "string_pattern_mismatch":  # only a name has a pattern
        return f"{key}: a name is one line, without tabs or invisible characters. Type it again."
    message = problem["msg"].removeprefix("Value error, ")
    return f"{key}: {message}" if key else message
