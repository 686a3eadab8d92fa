"""Every setting, read from `TIDEMARK_*` variables or else from the default data folder's `env` file."""

import difflib
import os
from pathlib import Path
from typing import Literal, TypeVar

import platformdirs
from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from pipeline.errors import Refused

T = TypeVar("T")

PREFIX = "TIDEMARK_"
# Kubernetes defines variables like these in every pod, for each service whose name starts with `tidemark`.
_SERVICE_LINKS = ("_SERVICE_", "_PORT")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, frozen=True, env_ignore_empty=True)

    data: Path = Field(
        default_factory=lambda: platformdirs.user_data_path("tidemark"),
        description="The data folder of `tidemark up`, whose `env` file the other commands read.",
    )
    kafka: str | None = Field(None, description="Kafka's bootstrap servers.")
    clickhouse: SecretStr | None = Field(None, description="`http(s)://user:password@host:port/database`.")
    url: str | None = Field(None, description="The HTTP API's address, for the command line.")
    api_key: SecretStr | None = Field(
        None, description="For `serve`, the admin's key; for the command line, the key to send."
    )
    schema_registry: SecretStr | None = Field(
        None, description="A Schema Registry's URL. With it, workers also read registry framing."
    )

    kafka_security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = Field(
        "PLAINTEXT", description="`PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`."
    )
    kafka_sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = Field(
        "PLAIN", description="`PLAIN`, `SCRAM-SHA-256` or `SCRAM-SHA-512`."
    )
    kafka_username: str | None = Field(None, description="The SASL user.")
    kafka_password: SecretStr | None = Field(None, description="The SASL password.")
    kafka_ca_file: Path | None = Field(None, description="Authorities to trust for Kafka's TLS, as PEM.")
    kafka_cert_file: Path | None = Field(None, description="The client's certificate for Kafka, as PEM.")
    kafka_key_file: Path | None = Field(None, description="That certificate's private key, as PEM.")
    clickhouse_ca_file: Path | None = Field(None, description="Authorities to trust for ClickHouse's TLS.")
    clickhouse_replica: str | None = Field(
        None, description="For replicated tables: the `replica` macro of the one server that Tidemark uses."
    )
    clickhouse_timeout: PositiveFloat = Field(60, description="Seconds to wait for ClickHouse's answer.")
    namespace: str = Field(
        "tidemark",
        pattern=r"^[A-Za-z0-9_-]+$",
        description="The first part of topic and group names, so that stores can share a Kafka cluster.",
    )
    partitions: PositiveInt = Field(8, description="Partitions that `migrate` gives a new messages topic.")

    max_data: PositiveInt = Field(30, le=10_000, description="maxData: most events kept for each series.")
    forget_time: PositiveInt = Field(
        3600, le=10**9, description="forgetTime: seconds for which an event is kept."
    )
    forget_period: PositiveInt = Field(
        300, le=10**9, description="forgetPeriod: seconds between database checks."
    )
    online_seconds: PositiveInt = Field(600, description="Silence after which a device is offline.")

    wait_seconds: PositiveFloat = Field(30, description="How long `?wait=true` waits for a worker's commit.")

    batch_messages: PositiveInt = Field(100_000, description="Messages that fill a worker's batch.")
    batch_seconds: PositiveFloat = Field(1.0, description="The least time between batches that are not full.")
    flow_seconds: PositiveFloat = Field(
        0.5, description="How long a batch waits for one organisation's flows before it goes on without them."
    )
    table_megabytes: PositiveInt = Field(
        2048,
        description="The most memory that a worker's latest values and windows may take.",
    )
    session_seconds: PositiveInt = Field(10, description="Silence after which a worker loses its partitions.")
    worker_host: str = Field("127.0.0.1", description="Where a worker listens, and how the API reaches it.")
    worker_port: int = Field(0, ge=0, le=65535, description="A worker's HTTP port; 0 takes a free one.")
    log_format: Literal["text", "json"] = Field("text", description="`text` or `json`.")

    @classmethod
    def load(cls, kafka: str | None = None) -> "Settings":
        """Read the environment. Raises `Refused`, naming the variable, for a wrong value or name.

        `kafka` replaces the bootstrap servers. The local stack's login is used only if they are its own.
        """
        _refuse_unknown_variables()
        try:
            settings = cls()
            # Variables that name a deployment are never completed from the local one.
            if not (settings.kafka or settings.clickhouse or settings.url):
                local = cls(_env_file=settings.data / "env")
                if not kafka or kafka.replace("localhost:", "127.0.0.1:") == local.kafka:
                    settings = local
            return settings.model_copy(update={"kafka": kafka}) if kafka else settings
        except ValidationError as error:
            problem = error.errors()[0]
            raise Refused(f"{PREFIX}{str(problem['loc'][0]).upper()}: {problem['msg']}") from None


def required(value: T | None, name: str) -> T:
    """The value of a setting that has no default."""
    if value is None:
        raise Refused(
            f"{PREFIX}{name.upper()} is not set: set it, or start the local stack with `tidemark up`"
        )
    return value


def _refuse_unknown_variables() -> None:
    known = [PREFIX + name.upper() for name in Settings.model_fields]
    for name in os.environ:
        if name.startswith(PREFIX) and name not in known and not any(link in name for link in _SERVICE_LINKS):
            nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
            raise Refused(f"{name} is not a setting: did you mean {nearest}?")
