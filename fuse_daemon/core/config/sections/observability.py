"""The config's `observability` section: metrics, traces and logs."""

import re
from typing import Annotated, Any, Literal, Self

from fuse_daemon.core.config.fields import AbsolutePath, AnyCase, Duration, HostPort, Section
from fuse_daemon.core.validation import (
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
    model_validator,
)

Level = Annotated[Literal["debug", "info", "warn", "error"], AnyCase]
_BUDGETED_LABELS = ("tenant_id", "model", "tool")
_FIXED_LABELS = ("operation", "outcome", "verdict", "layer", "event_kind", "signal", "reason")
_LONGEST_WAIT = 3600


class MetricsSection(Section):
    enabled: bool = False
    path: str = "/metrics"
    # Unset: the main port, or 127.0.0.1:9464 where there is none.
    bind: HostPort | None = None
    access: Annotated[Literal["authenticated", "public"], AnyCase] = "authenticated"
    histogram_buckets: Annotated[tuple[PositiveFloat, ...], Field(max_length=64)] = ()
    # Which of the budgeted labels to keep. Empty: all.
    labels: tuple[Annotated[str, AnyCase], ...] = ()

    @field_validator("path")
    @classmethod
    def _is_free(cls, path: str) -> str:
        if not re.fullmatch(r"/[\w./~-]*", path, re.ASCII):
            raise ValueError("write a path such as /metrics")
        if path.startswith(("/-/observability", "/.well-known", "/fuse.", "/grpc.", "/health")):
            raise ValueError("fuse serves something else there; write a path such as /metrics")
        return path

    @field_validator("histogram_buckets")
    @classmethod
    def _ascend(cls, bounds: tuple[float, ...]) -> tuple[float, ...]:
        if list(bounds) != sorted(set(bounds)):
            raise ValueError("list the bounds from the smallest to the largest, each once")
        return bounds

    @field_validator("labels")
    @classmethod
    def _are_bounded(cls, labels: tuple[str, ...]) -> tuple[str, ...]:
        if not set(labels) <= {*_BUDGETED_LABELS, *_FIXED_LABELS}:
            raise ValueError(f"choose among {', '.join(_BUDGETED_LABELS)}; no label can be added")
        return labels


class Traces(Section):
    enabled: bool = False
    # Unset: the protocol's standard port on localhost.
    endpoint: HostPort | None = None
    protocol: Annotated[Literal["grpc", "http/protobuf"], AnyCase] = "grpc"
    insecure: bool = False
    headers: dict[str, SecretStr] = Field({})
    queue_size: Annotated[PositiveInt, Field(le=1_000_000)] = 2048
    batch_size: Annotated[PositiveInt, Field(le=8192)] = 512
    export_timeout: Annotated[Duration, Field(le=_LONGEST_WAIT)] = 10.0
    batch_timeout: Annotated[Duration, Field(le=_LONGEST_WAIT)] = 5.0
    sample_ratio: Annotated[float, Field(ge=0, le=1)] = 1.0

    @model_validator(mode="before")
    @classmethod
    def _plain_to_localhost(cls, given: Any) -> Any:
        """Turns TLS off for the default local collector, unless headers are set."""
        bare = isinstance(given, dict) and not (given.get("endpoint") or given.get("headers"))
        return {"insecure": True} | given if bare else given

    @field_validator("endpoint")
    @classmethod
    def _names_a_place(cls, endpoint: str | None) -> str | None:
        if endpoint and (endpoint.startswith(":") or not int(endpoint.rpartition(":")[2])):
            raise ValueError("write the collector's host and port, such as 127.0.0.1:4317")
        return endpoint

    @field_validator("headers")
    @classmethod
    def _can_be_sent(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, value in headers.items():
            if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
                raise ValueError("write header names with letters, digits and - only")
            if not re.fullmatch(r"[!-~]([ -~]*[!-~])?", value.get_secret_value()):
                raise ValueError("write each value as one line of ASCII, with no space around it")
        return headers

    @model_validator(mode="after")
    def _batch_fits(self) -> Self:
        if "batch_size" in self.model_fields_set and self.batch_size > self.queue_size:
            raise ValueError("make `batch_size` no larger than `queue_size`")
        return self


class Logging(Section):
    enabled: bool = False
    output: Annotated[Literal["stdout", "file"], AnyCase] = "stdout"
    file: AbsolutePath | None = None
    level: Level = "info"
    max_override_ttl: Annotated[Duration, Field(le=30 * 24 * 3600)] = 3600.0

    @model_validator(mode="before")
    @classmethod
    def _output_from_file(cls, given: Any) -> Any:
        return (
            {"output": "file"} | given if isinstance(given, dict) and given.get("file") else given
        )

    @model_validator(mode="after")
    def _has_a_file(self) -> Self:
        if self.enabled and self.output == "file" and not self.file:
            raise ValueError("add `file`, the log's path, or set `output: stdout`")
        return self


class Dimension(Section):
    budget: PositiveInt = 64
    pinned: tuple[str, ...] = ()
    # Unset: what the config names, and the built-in tools.
    catalog: tuple[str, ...] | None = None

    @model_validator(mode="after")
    def _pins_fit(self) -> Self:
        if len(set(self.pinned)) > self.budget:
            raise ValueError("more values are pinned than `budget` allows; raise it, or pin fewer")
        return self


class Cardinality(Section):
    hash_version: Annotated[Literal["sha256-64-v1"], AnyCase] = "sha256-64-v1"
    salt: SecretStr | None = None
    tenant: Dimension = Dimension()
    model: Dimension = Dimension()
    tool: Dimension = Dimension()


class Observability(Section):
    instance_id: str = ""
    metrics: MetricsSection = MetricsSection()
    traces: Traces = Traces()
    logging: Logging = Logging()
    cardinality: Cardinality = Cardinality()
