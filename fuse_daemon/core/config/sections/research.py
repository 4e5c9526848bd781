"""The config's `research` section: the search provider and the limits of a fetch."""

from typing import Annotated, Literal

from fuse_daemon.core.config.fields import AnyCase, HostPort, Section, Url
from fuse_daemon.core.validation import Field, PositiveInt, SecretStr


class CustomSearch(Section):
    url: Url = ""
    headers: dict[str, SecretStr] = Field({})
    results_path: str = "results"
    title_field: str = "title"
    url_field: str = "url"
    snippet_field: str = "content"


class Research(Section):
    provider: Annotated[Literal["brave", "tavily", "custom"] | None, AnyCase] = None
    max_queries: PositiveInt = 5
    max_results: PositiveInt = 5
    max_content_kb: PositiveInt = 50
    respect_robots: bool = True
    private_hosts: tuple[HostPort, ...] = ()
    custom: CustomSearch = CustomSearch()
