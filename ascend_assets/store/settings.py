"""The settings of a home. Their defaults and explanations are in `resources/settings.toml`."""

import json
import os
import re
import unicodedata
from datetime import time, tzinfo
from pathlib import Path
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from pydantic import (
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from ascend_assets.core.options import FILTER_SETTINGS, ChipModel, Filter, Options
from ascend_assets.core.resources import Language, merged, thresholds, using_thresholds
from ascend_assets.store.job_settings import (
    Chip,
    Count,
    JobRule,
    JobSettings,
    RanksToRead,
    Section,
    ThresholdTables,
    job_matches,
)

ENV_PREFIX = "ASCEND_ASSETS_"
KEY_PREFIX = r"^[A-Za-z][A-Za-z0-9_]*$"

Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]

_HOST_AND_PORT = r"([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\])(:\d{1,5})?"


def _split_words(value: Any) -> Any:
    """In the environment, a list is separated by spaces, or given as JSON."""
    if not isinstance(value, str):
        return value
    return json.loads(value) if re.match(r'\[\s*["\]]', value) else value.split()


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
    heartbeat_url: SecretStr | None = None

    _split_urls = field_validator("urls", mode="before")(_split_words)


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
    late_ranks_seconds: Seconds
    nightly_time: time
    time_zone: ZoneInfo | None = None
    prune_after_days: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None

    lang: Language
    top_n: Count | None = None
    chip: str | None = None
    include_kernels: str | None = None
    exclude_kernels: str | None = None
    timeline_ranks: Annotated[RanksToRead | None, NoDecode] = None
    step_marker: str | None = None
    thresholds: ThresholdTables = Field(default_factory=dict)
    chips: dict[str, Chip] = Field(default_factory=dict)
    jobs: tuple[JobRule, ...] = ()

    workers: Count | None = None
    concurrent_runs: Count | None = None
    dask_scheduler: str | None = None
    postgres_url: SecretStr | None = None
    key_prefix: Annotated[str, Field(pattern=KEY_PREFIX)] | None = None
    report_url: str | None = None
    allowed_hosts: Annotated[tuple[str, ...], NoDecode] = ()
    dagster: dict[str, Any] = Field(default_factory=dict)
    notify: Notify = Notify()

    @property
    def options(self) -> Options:
        """Those of a job that no entry of `jobs` matches."""
        return self._with_rules([]).options

    @property
    def zone(self) -> tzinfo | None:
        """The home's time zone. None stands for this machine's."""
        return self.time_zone or self.nightly_time.tzinfo

    def for_job(self, job: str) -> JobSettings:
        """Every entry that matches applies, and a later one overrides an earlier one."""
        return self._with_rules([rule for rule in self.jobs if job_matches(job, rule.match)])

    def _with_rules(self, rules: list[JobRule]) -> JobSettings:
        values = {name: getattr(self, name, None) for name in JobRule.model_fields}
        for rule in rules:
            values = merged(values, {name: getattr(rule, name) for name in rule.model_fields_set})
        chips = {
            name: ChipModel(chip.family or name, chip.cube_cores, chip.mhz, chip.memory_gib)
            for name, chip in self.chips.items()
        }
        filters: dict[str, Any] = {name: values[name] or None for name in FILTER_SETTINGS}
        options = Options(
            top_n=values["top_n"],
            lang=self.lang,
            chip=values["chip"] or None,
            filter=Filter(**filters),
            expected_ranks=values["expected_ranks"] or (),
            timeline_ranks=values["timeline_ranks"],
            thresholds=values["thresholds"] or {},
            custom_chips=chips,
            time_zone=self.zone,
        )
        return JobSettings(options, values["owner"], values["notify_urls"], bool(values["ignore"]))

    @model_validator(mode="after")
    def _check_baselines(self) -> Self:
        for custom in (
            self.thresholds,
            *(self._with_rules([rule]).options.thresholds for rule in self.jobs),
        ):
            with using_thresholds(custom):
                runs = thresholds("history")["baseline"]
            if not 2 <= runs["least_runs"] <= runs["most_runs"]:
                raise ValueError("history.baseline.least_runs should be from 2 to most_runs")
        return self

    @field_validator("roots", mode="before")
    @classmethod
    def _split_roots(cls, value: Any) -> Any:
        """In the environment, roots are separated as in PATH, or given as a JSON list."""
        if not isinstance(value, str):
            return value
        return (
            json.loads(value)
            if value.startswith("[")
            else [*filter(None, re.split(f"{os.pathsep}(?!//)", value))]
        )

    @field_validator("nightly_time", mode="before")
    @classmethod
    def _read_time(cls, value: Any) -> time:
        """As people write it: 5:00 too. pydantic would take a bare number for seconds."""
        written = unicodedata.normalize("NFKC", str(value)).strip()
        try:
            return time.fromisoformat(re.sub(r"^(?=\d:)", "0", written) if ":" in written else "")
        except ValueError:
            raise ValueError('it should be a time of day such as "05:00" or "17:30"') from None

    @field_validator("time_zone")
    @classmethod
    def _one_zone(cls, zone: ZoneInfo | None, info: ValidationInfo) -> ZoneInfo | None:
        if zone and info.data.get("nightly_time", time()).tzinfo:
            raise ValueError("nightly_time has an offset already, so remove one of the two")
        return zone

    _split_hosts = field_validator("allowed_hosts", mode="before")(_split_words)

    @field_validator("allowed_hosts")
    @classmethod
    def _check_hosts(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        if not all(re.fullmatch(_HOST_AND_PORT, host) for host in hosts):
            raise ValueError('it should list names such as "example.org" or "example.org:8443"')
        return hosts

    @field_validator("report_url")
    @classmethod
    def _check_report_url(cls, url: str | None) -> str | None:
        if url and not re.fullmatch(rf"https?://([^\s/]*@)?{_HOST_AND_PORT}(/\S*)?", url):
            raise ValueError('it should be like "https://example.org/reports"')
        return url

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
