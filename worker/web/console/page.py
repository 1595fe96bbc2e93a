"""The base class of console pages."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from worker.config.tokens import Role
from worker.web.endpoints import ApiRequest, Endpoint


@dataclass(frozen=True)
class View:
    """The variables in `context`, to be rendered by templates/`template`.html."""

    template: str
    context: Mapping[str, object] = field(default_factory=dict)
    status: int = 200


class ConsolePage(ABC):
    path: ClassVar[str]
    role: ClassVar[Role] = "admin"
    query_type: ClassVar[type | None] = None
    icon: ClassVar[str | None] = None
    """A key of ICONS in templates/parts.html. A page without one is not in the navigation."""

    @abstractmethod
    def build_view(self, request: ApiRequest[Any]) -> View:
        """Handle a GET of `path`. `request.arguments` is the query, as a `query_type`."""

    @property
    def actions(self) -> list[Endpoint]:
        """The page's POST handlers that are not part of the API."""
        return []
