"""Finds the policy's paths that messages spell in another case, misspell or lack.

The fast decoders match keys exactly. A rate-limited sample of messages is decoded whole, and the
spellings found there are added to the keys that those decoders read.
"""

import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

from triage.names import is_list_index, is_misspelt_path, normalize_column_name
from triage.policy.schema import KAFKA_KEY, Policy
from worker.kafka.serde.row_types import KeyPath, get_key_paths

_log = logging.getLogger(__name__)

_MAX_SAMPLE_BURST = 200
_SAMPLES_PER_SECOND = 20
_MAX_SPELLING_COUNT = 8
_MAX_KEY_COUNT = 500
"""Keys per object that are compared with a path."""


class FieldFinder:
    """The state of one policy's paths in one stream.

    `key_paths` has the spellings of each path, in order of precedence. `missing_paths` has the
    paths that the policy names explicitly and no message has had a value at, by column name.
    `currency_key_path` is the field that a missing `[input] currency` was probably meant to name.
    """

    def __init__(self, policy: Policy, get_time_s: Callable[[], float] = time.monotonic) -> None:
        self.key_paths = {
            path: get_key_paths(path) for path in policy.paths.values() if path != KAFKA_KEY
        }
        self.missing_paths = {
            name: path for name, path in policy.paths.items() if path not in (name, KAFKA_KEY)
        }
        self.currency_key_path: KeyPath | None = None
        self._score_path = policy.input.score
        self._get_time_s = get_time_s
        self._sampled_until_s = -float("inf")
        self._message_count = 0
        self._next_warning_count = 1
        self._add_spellings_like_score()

    def acquire_sample_count(self, message_count: int) -> int:
        """Return how many of `message_count` messages the rate limit allows to decode whole."""
        now_s = self._get_time_s()
        available = min((now_s - self._sampled_until_s) * _SAMPLES_PER_SECOND, _MAX_SAMPLE_BURST)
        sample_count = min(int(available), message_count)
        self._sampled_until_s = now_s - (available - sample_count) / _SAMPLES_PER_SECOND
        return sample_count

    def search_record(self, record: dict[str, Any]) -> bool:
        """Search the decoded message `record`, and return whether there is a new key to read."""
        has_new_key = False
        normalized_keys: dict[int, dict[str, str]] = {}
        for path in self.key_paths:
            for keys in get_key_paths(path):
                if spelling := _find_spelling(record, keys, normalized_keys):
                    has_new_key |= self._add_spelling(path, spelling)
        if has_new_key:
            self._add_spellings_like_score()
        if (currency_path := self.missing_paths.get("currency")) and not self.currency_key_path:
            known_paths = {keys for spellings in self.key_paths.values() for keys in spellings}
            for keys in _iterate_leaf_paths(record, currency_path.count(".") + 1):
                if keys not in known_paths and is_misspelt_path(
                    currency_path, ".".join(keys), "currency"
                ):
                    self.currency_key_path = keys
                    return True
        return has_new_key

    def record_columns(self, columns: dict[str, list[Any]]) -> None:
        """Remove from `missing_paths` each path that has a value in `columns`."""
        self._message_count += len(columns["score"])
        for name in list(self.missing_paths):
            if columns[name].count(None) < len(columns[name]):
                del self.missing_paths[name]

    def log_missing_paths(self) -> None:
        """Warn of `missing_paths` after the first batch, then at each tenfold message count."""
        if self.missing_paths and self._message_count >= self._next_warning_count:
            self._next_warning_count = 10 * self._message_count
            _log.warning(
                "the policy names %s, but none of the %d messages read under it has a value there; "
                "check the spelling with `fraud-triage doctor`",
                ", ".join(dict.fromkeys(self.missing_paths.values())),
                self._message_count,
            )

    def _add_spelling(self, path: str, spelling: KeyPath) -> bool:
        spellings = self.key_paths[path]
        if is_new := spelling not in spellings and len(spellings) < _MAX_SPELLING_COUNT:
            spellings.append(spelling)
        return is_new

    def _add_spellings_like_score(self) -> None:
        """If the score is SCORE or Score, read all paths in that case too, sampled or not."""
        for convert_case in (str.upper, str.title):
            if any(
                (text := ".".join(keys)) == convert_case(text)
                for keys in self.key_paths[self._score_path]
            ):
                for path in self.key_paths:
                    self._add_spelling(path, tuple(convert_case(path).split(".")))


def _find_spelling(
    value: Any, key_path: KeyPath, normalized_keys: dict[int, dict[str, str]]
) -> KeyPath | None:
    """Return the keys in `value` that match `key_path` as a file's column name would, or None.

    `normalized_keys` caches each object's keys by their normalized form.
    """
    spelling: list[str] = []
    for key in key_path:
        if isinstance(value, list) and is_list_index(key) and int(key) < len(value):
            value = value[int(key)]
        elif not isinstance(value, dict):
            return None
        elif key in value:
            value = value[key]
        else:
            if id(value) not in normalized_keys:
                names = list(value)[:_MAX_KEY_COUNT]
                normalized_keys[id(value)] = {normalize_column_name(name): name for name in names}
            if not (key := normalized_keys[id(value)].get(normalize_column_name(key), "")):
                return None
            if isinstance(value := value[key], dict) and len(spelling) + 1 == len(key_path):
                return None
        spelling.append(key)
    return tuple(spelling)


def _iterate_leaf_paths(value: Any, max_depth: int) -> Iterator[KeyPath]:
    """Yield the key path of each string or integer in `value`, up to `max_depth` keys long."""
    if isinstance(value, str | int):
        yield ()
    elif max_depth and isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for _, (key, child) in zip(range(_MAX_KEY_COUNT), items):
            for suffix in _iterate_leaf_paths(child, max_depth - 1):
                yield (str(key), *suffix)
