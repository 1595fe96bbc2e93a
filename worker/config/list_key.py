"""The secret key of the lists' hashes. Redis and Kafka store only its fingerprint.

If the key were stored with the hashes, card numbers could be recovered by brute force.
"""

import hashlib

from triage.errors import InputError
from worker.config.replicated_map import Put, ReplicatedMap
from worker.credentials import read_secret

KEY_VARIABLE = "FRAUD_TRIAGE_LIST_KEY"
_MIN_KEY_LENGTH = 16


def get_list_key(config_map: ReplicatedMap) -> bytes:
    key = read_secret(KEY_VARIABLE) or ""
    if len(secret := key.strip().encode()) < _MIN_KEY_LENGTH:
        raise InputError(
            f"[lists] needs a secret of {_MIN_KEY_LENGTH} characters or more in {KEY_VARIABLE}, "
            "the same for every worker and command; `openssl rand -hex 32` makes one"
        )
    if config_map.get("list-key", str) not in (None, _compute_fingerprint(secret)):
        raise InputError(f"{KEY_VARIABLE} is not the one that these lists were made with")
    return secret


def build_list_key_entry(config_map: ReplicatedMap) -> dict[str, Put]:
    """Return the entry that registers this worker's key, unless the deployment has one."""
    if not read_secret(KEY_VARIABLE) or has_list_key(config_map):
        return {}
    return {"list-key": Put(_compute_fingerprint(get_list_key(config_map)))}


def has_list_key(config_map: ReplicatedMap) -> bool:
    return config_map.get("list-key", str) is not None


def _compute_fingerprint(secret: bytes) -> str:
    return hashlib.sha256(b"fingerprint:" + secret).hexdigest()[:16]
