"""The settings of a home. Their defaults and explanations are in `resources/settings.toml`."""

import json
import os
from datetime import time
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator, model_validator
from pydantic_settings import (
    BaseSettings,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from ascend_assets.data import Language
from ascend_assets.model.options import Filter, Options

ENV_PREFIX = "ASCEND_ASSETS_"

Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1)]


class Section(BaseModel):
    """A table of `config.toml`. An unknown key is a mistake, not something to ignore."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class Root(Section):
    """A watched folder."""

    path: Path
    name: Annotated[str, Field(min_length=1)] | None = None
    layout: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value


class Notify(Section):
    """Where notifications go. Each URL holds a token or a password."""

    urls: Annotated[tuple[SecretStr, ...], NoDecode] = ()

    @field_validator("urls", mode="before")
    @classmethod
    def _split_urls(cls, value: Any) -> Any:
        """In the environment, URLs are separated by spaces, or given as a JSON list."""
        if not isinstance(value, str):
            return value
        return json.loads(value) if value.startswith("[") else value.split()


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX,
        env_nested_delimiter="__",
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
    )

    roots: Annotated[tuple[Root, ...], NoDecode] = ()
    settle_seconds: Seconds
    sensor_interval_seconds: Count
    clock_slack_seconds: Seconds | None = None
    nightly_time: time
    time_zone: ZoneInfo | None = None

    lang: Language
    top_n: Count | None = None
    chip: str | None = None
    include_kernels: str | None = None
    exclude_kernels: str | None = None

    workers: Count | None = None
    concurrent_runs: Count | None = None
    dask_scheduler: str | None = None
    postgres_url: SecretStr | None = None
    report_url: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None
    dagster: dict[str, Any] = Field(default_factory=dict)
    notify: Notify = Notify()

    @property
    def options(self) -> Options:
        names = Filter(include_kernels=self.include_kernels, exclude_kernels=self.exclude_kernels)
        return Options(self.top_n, self.lang, self.chip, names)

    @field_validator("roots", mode="before")
    @classmethod
    def _split_roots(cls, value: Any) -> Any:
        """In the environment, roots are separated as in PATH, or given as a JSON list."""
        if not isinstance(value, str):
            return value
        return (
            json.loads(value) if value.startswith("[") else [*filter(None, value.split(os.pathsep))]
        )

    @field_validator("postgres_url")
    @classmethod
    def _name_the_driver(cls, url: SecretStr | None) -> SecretStr | None:
        """SQLAlchemy's default driver is not the one that dagster-postgres installs."""
        if url is None:
            return None
        scheme, _, rest = url.get_secret_value().partition("://")
        if scheme not in ("postgres", "postgresql", "postgresql+psycopg2"):
            raise ValueError("it should start with postgresql://")
        return SecretStr(f"postgresql+psycopg2://{rest}")

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """The environment beats the keywords, which are the file's contents."""
        return env_settings, init_settings
