"""Logs one JSON object per line to standard error, and rate-limits repeated warnings."""

import json
import logging
import re
import sys
import threading
from collections import defaultdict
from datetime import UTC, datetime
from types import TracebackType

_RATE_LIMIT_INTERVAL_S = 30
_MAX_CAUSES_PER_CALL_SITE = 50
_NUMBER = re.compile(r"\b\d[\d.,]*")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if suppressed_count := getattr(record, "suppressed_count", 0):
            line["similar_lines_left_out"] = str(suppressed_count)
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


class _RateLimitFilter(logging.Filter):
    """Passes one record per cause and interval, and counts the others.

    A cause is a call site and its message, without numbers such as counts and offsets.
    """

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.RLock()
        self._call_sites: dict[tuple[str, int], dict[str, tuple[float, int]]] = defaultdict(dict)
        """When each cause was last logged, and its count since then; the oldest is first."""

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno in (logging.INFO, logging.CRITICAL):
            return True
        cause = _NUMBER.sub("", record.getMessage())
        with self._lock:
            causes = self._call_sites[record.pathname, record.lineno]
            is_full = cause not in causes and len(causes) == _MAX_CAUSES_PER_CALL_SITE
            key = next(iter(causes)) if is_full else cause
            logged_s, suppressed_count = causes.get(key, (0.0, 0))
            if record.created - logged_s < _RATE_LIMIT_INTERVAL_S:
                causes[key] = (logged_s, suppressed_count + 1)
                return False
            causes.pop(key, None)
            causes[cause] = (record.created, 0)
        record.suppressed_count = suppressed_count
        return True


def _log_failure(
    error_type: type[BaseException], error: BaseException, _: TracebackType | None
) -> None:
    logging.getLogger("worker").critical("unexpected %s", error_type.__name__, exc_info=error)


def start_logging(level: int = logging.INFO) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    handler.addFilter(_RateLimitFilter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    sys.excepthook = _log_failure
    logging.getLogger("worker").setLevel(level)
    for library in ("faust", "mode"):
        logging.getLogger(library).setLevel(logging.CRITICAL)  # Failures are raised instead.
