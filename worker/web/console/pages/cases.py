"""The analyst's pages: Review, the list of cases, and one case with its history."""

import heapq
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Literal
from urllib.parse import quote

import msgspec
import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from triage.analysis.band import band
from triage.calibration.curves import compute_log_odds
from triage.errors import InputError
from triage.formatting import format_percent
from triage.policy.schema import CostsConfig, Policy, Price
from worker.cases.index import CaseIndex
from worker.cases.queue import Queued, ReviewQueue, make_queued_case
from worker.cases.related import find_related_cases
from worker.cases.service import CaseNotFoundError, CaseService
from worker.clock import Clock
from worker.config.lists import get_lists, parse_hash
from worker.config.policies import get_stored_policy
from worker.config.snapshot import ConfigProvider
from worker.messages import MAX_NOTE_LENGTH, Case
from worker.redis.client import RedisClient
from worker.web.console.cache import cache_by_cost
from worker.web.console.charts import Scale
from worker.web.console.formatting import format_field_value
from worker.web.console.page import ConsolePage, View
from worker.web.endpoints import ApiRequest

PAGE_SIZE = 50
_TICKS = (1e-5, 1e-4, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999, 0.9999, 0.99999)


class CaseListQuery(msgspec.Struct):
    show: Literal["open", "closed"] = "open"
    offset: Annotated[int, Meta(ge=0, le=10**9)] = 0


@dataclass(frozen=True)
class BandChart:
    """A case in its review band from `low` to `high`. `positions` are on a log-odds scale."""

    low: float
    high: float
    positions: dict[str, float]
    ticks: list[tuple[float, str]]


@dataclass(frozen=True)
class CasePage(ConsolePage):
    path = "/case"
    role = "analyst"

    service: CaseService
    config: ConfigProvider
    clock: Clock

    def build_view(self, request: ApiRequest) -> View:
        case_ids = dict.fromkeys([request.id, request.id.strip()])  # A pasted ID may be padded.
        for case_id in case_ids:
            with suppress(CaseNotFoundError):
                return View("case", self.build_card_context(case_id))
        return View("no_case", {"id": request.id.strip()}, 404)

    def build_card_context(self, case_id: str) -> dict[str, object]:
        """Return the variables of templates/case_card.html."""
        case = self.service.get_case(case_id)
        policy = band_policy = self.config.get_snapshot().policy
        if case.policy_version != policy.version:
            with suppress(InputError):  # The band then uses the active policy's review settings.
                band_policy = get_stored_policy(self.config.config_map, case.policy_version)
        lists = get_lists(self.config.config_map)
        return {
            "case": case,
            "link": policy.review and policy.review.link and _expand_link(policy.review.link, case),
            "band": _build_band_chart(case, band_policy),
            "lists_by_field": {
                field: lists.find_list(parse_hash(value_hash), self.clock.get_wall_ms())
                for field, value_hash in (case.list_hashes or {}).items()
                if policy.lists and field in policy.lists.fields
            },
            "related_cases": find_related_cases(case, self.service.backend.get_open_cases()),
            "max_note_length": MAX_NOTE_LENGTH,
        }


@dataclass(frozen=True)
class ReviewPage(ConsolePage):
    path = "/review"
    role = "analyst"
    icon = "review"

    case_page: CasePage

    def build_view(self, request: ApiRequest) -> View:
        """`request.id`, if given, is the case that the page's script has claimed."""
        context = self.case_page.build_card_context(request.id) if request.id else {"case": None}
        return View("review", context)


@dataclass(frozen=True, eq=False)
class CaseListPage(ConsolePage):
    path = "/cases"
    role = "analyst"
    query_type = CaseListQuery
    icon = "cases"

    redis: RedisClient
    queue: ReviewQueue
    cases: CaseIndex

    def build_view(self, request: ApiRequest[CaseListQuery]) -> View:
        query = request.arguments
        if query.show == "open" and self.redis.is_ready:
            total_count, cases = self.queue.get_page(query.offset, PAGE_SIZE)
        else:
            total_count, cases = self._read_index(query.show == "closed", query.offset)
        return View(
            "cases",
            {"query": query, "total_count": total_count, "cases": cases, "page_size": PAGE_SIZE},
        )

    @cache_by_cost
    def _read_index(self, is_closed: bool, offset: int) -> tuple[int, list[Queued]]:
        cases = [case for case in self.cases.get_all() if case.final == is_closed]
        ranked = heapq.nlargest(offset + PAGE_SIZE, cases, lambda case: case.closed_ms or case.gain)
        return len(cases), list(map(make_queued_case, ranked[offset:]))


def _expand_link(template: str, case: Case) -> str | None:
    """Fill the {placeholders} of `template` from `case`. Return None if it lacks a field."""
    fields = (case.display or {}) | {"id": case.id}
    try:
        return re.sub(
            r"\{(.*?)\}", lambda match: quote(format_field_value(fields[match[1]]), ""), template
        )
    except KeyError:
        return None


def _build_band_chart(case: Case, policy: Policy) -> BandChart:
    fp, fn, tp, tn = map(Price, (case.cost_fp, case.cost_fn, case.cost_tp or 0, case.cost_tn or 0))
    edges = band(replace(policy, costs=CostsConfig(case.currency, fp, fn, tp, tn)), np.zeros(1))
    points = {
        "low": float(edges.low[0]),
        "high": float(edges.high[0]),
        "case": case.probability,
        "threshold": case.threshold or 0,
    }
    odds = compute_log_odds(np.clip(np.nan_to_num(list(points.values())), _TICKS[0], _TICKS[-1]))
    min_odds = min(odds[:3].min() - 1, -3)
    max_odds = max(odds[:3].max() + 1, 3)
    labels = {
        tick_odds: format_percent(probability)
        for tick_odds, probability in zip(compute_log_odds(np.array(_TICKS)).tolist(), _TICKS)
        if min_odds < tick_odds < max_odds
    }
    scale = Scale(min_odds, max_odds, labels)
    positions = dict(zip(points, scale.compute_positions(odds).tolist()))
    return BandChart(points["low"], points["high"], positions, scale.ticks)
