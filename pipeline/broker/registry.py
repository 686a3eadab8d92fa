"""Writers' schemas from a Schema Registry."""

import threading
from functools import lru_cache
from time import monotonic
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from pipeline.errors import NotFound, Refused, Unavailable
from pipeline.messages.avro.decode import Registered
from pipeline.messages.avro.writers import Writer
from pipeline.settings import Settings

UNKNOWN_FOR_SECONDS = 5
_TIMEOUT_SECONDS = 5
_CACHED_WRITERS = 1_000
_MAX_REFERENCES = 50
# The registry's own codes for a missing subject, version and schema. Any other 404 is not its answer.
_MISSING = frozenset({40401, 40402, 40403})


def registered_writers(settings: Settings, stopping: threading.Event) -> Registered | None:
    url = settings.schema_registry
    return Registry(url.get_secret_value(), stopping).writer if url else None


class Registry:
    """`urls` is one URL or several with commas between; any `user:password@` in the first serves for all."""

    def __init__(self, urls: str, stopping: threading.Event) -> None:
        try:
            places = [urlsplit(url.strip()) for url in urls.split(",")]
            if any(
                url.scheme not in ("http", "https") or not url.hostname or url.port == 0 for url in places
            ):
                raise ValueError
        except ValueError:
            raise Refused("TIDEMARK_SCHEMA_REGISTRY must look like https://user:password@host:port") from None
        # Without the password, which errors would otherwise carry into the log.
        self._urls = ",".join(url._replace(netloc=url.netloc.rpartition("@")[2]).geturl() for url in places)
        config = {"url": self._urls, "timeout": _TIMEOUT_SECONDS, "max.retries": 0}
        if user := places[0].username:
            config["basic.auth.user.info"] = f"{unquote(user)}:{unquote(places[0].password or '')}"
        self._client = SchemaRegistryClient(config)
        self._stopping = stopping
        self._verdict = lru_cache(_CACHED_WRITERS)(self._writer_or_fault)
        self._unknown: dict[int, str] = {}
        self._unknown_until = 0.0

    def writer(self, schema_id: int) -> Writer:
        """Raises `Refused` for an id that is unknown or unreadable, and `Unavailable` in an outage.

        An id's schema never changes, so it is fetched once. An unknown id may be registered later, so it
        is asked for again after at most `UNKNOWN_FOR_SECONDS`.
        """
        if (now := monotonic()) >= self._unknown_until:
            self._unknown, self._unknown_until = {}, now + UNKNOWN_FOR_SECONDS
        if missing := self._unknown.get(schema_id):
            raise NotFound(missing)
        try:
            verdict = self._verdict(schema_id)
        except NotFound as refusal:
            self._unknown[schema_id] = str(refusal)
            raise
        if isinstance(verdict, str):
            raise Refused(f"schema {schema_id} cannot be read: {verdict}")
        return verdict

    def _writer_or_fault(self, schema_id: int) -> Writer | str:
        if self._stopping.is_set():
            raise Unavailable("the worker is stopping")
        try:
            return Writer(self._texts(schema_id))
        except NotFound:
            raise
        except Refused as refusal:
            return str(refusal)

    def _texts(self, schema_id: int) -> list[str]:
        place = f"the Schema Registry at {self._urls}"
        missing = f"the Schema Registry has no schema with the id {schema_id}"
        if schema_id < 0:
            raise NotFound(missing)
        # The client's own cache would also keep an answer that was no schema.
        self._client.clear_caches()  # type: ignore[no-untyped-call]
        try:
            schema = self._client.get_schema(schema_id)
            missing = f"the Schema Registry lacks a schema that schema {schema_id} refers to"
            return self._with_references(schema, set())
        except SchemaRegistryError as error:
            if error.error_code in _MISSING:
                raise NotFound(missing) from None
            raise Unavailable(
                f"{place} answers {error.http_status_code}: {error.error_message!s:.200}"
            ) from None
        except Refused:
            raise
        except Exception as error:  # noqa: BLE001  The client lets out those of whichever HTTP library it finds.
            raise Unavailable(f"{place} is unavailable: {type(error).__name__}: {error}") from None

    def _with_references(self, schema: Schema, seen: set[tuple[str, int]]) -> list[str]:
        """Each text follows those that it refers to."""
        if schema.schema_str is None:
            raise ValueError("its answer holds no schema")
        if schema.schema_type != "AVRO":
            raise Refused(f"it is {schema.schema_type}, not Avro")
        texts = []
        for reference in schema.references or []:
            if (version := (str(reference.subject), int(reference.version or 0))) not in seen:
                seen.add(version)
                if len(seen) > _MAX_REFERENCES:
                    raise Refused(f"it refers to over {_MAX_REFERENCES} other schemas")
                texts += self._with_references(self._client.get_version(*version, deleted=True).schema, seen)
        return [*texts, schema.schema_str]
