"""Access tokens. Only their hashes are stored."""

import hashlib
import secrets
from typing import Literal

import msgspec
from msgspec.structs import replace

from triage.errors import InputError
from worker.config.changes import Change, build_change_entry
from worker.config.replicated_map import Put, ReplicatedMap

Role = Literal["analyst", "admin"]
MAX_ACTOR_LENGTH = 100
ID_LENGTH = 8
"""The length of the hash prefix that identifies a token in listings."""


class Token(msgspec.Struct, frozen=True):
    who: str
    role: Role
    created_ms: int
    revoked: bool = False
    proof_hash: str = ""
    """The hash of `derive_console_proof`'s result, with which any worker can verify a cookie."""

    def has_role(self, role: Role) -> bool:
        return role in (self.role, "analyst")


def hash_token(secret: str) -> str:
    """Return the SHA-256 of `secret`. A token is 256 random bits, so it needs no salt."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def derive_console_proof(secret: str) -> str:
    """Return the value of the console's cookie, a one-way function of the token `secret`."""
    return hash_token(f"console:{secret}")


def get_valid_tokens(config_map: ReplicatedMap) -> dict[str, Token]:
    return {
        key: token
        for key, token in config_map.get_by_prefix("token:", Token).items()
        if not token.revoked
    }


def create_token(config_map: ReplicatedMap, owner: str, role: Role, actor: str) -> str:
    if not owner.strip() or len(owner) > MAX_ACTOR_LENGTH or not owner.isprintable():
        raise InputError(f"WHO must be a name of 1 to {MAX_ACTOR_LENGTH} printable characters")
    secret = f"ft_{secrets.token_urlsafe(32)}"
    proof_hash = hash_token(derive_console_proof(secret))
    config_map.update(
        lambda now_ms: {
            f"token:{hash_token(secret)}": Put(Token(owner, role, now_ms, proof_hash=proof_hash)),
            **build_change_entry(Change(now_ms, actor, "token", None, f"{owner} ({role})")),
        }
    )
    return secret


def revoke_tokens(config_map: ReplicatedMap, selector: str, actor: str) -> list[Token]:
    """Revoke and return the tokens whose ID, secret or owner is `selector`."""
    revoked: dict[str, Token] = {}

    def build_puts(now_ms: int) -> dict[str, Put]:
        revoked.clear()
        puts = {}
        for key, token in get_valid_tokens(config_map).items():
            if selector in (token.who, key[:ID_LENGTH]) or hash_token(selector) == key:
                revoked[key] = token
                puts[f"token:{key}"] = Put(replace(token, revoked=True))
                puts |= build_change_entry(
                    Change(now_ms, actor, "token", f"{token.who} ({token.role})", None)
                )
        return puts

    config_map.update(build_puts)
    if not revoked:
        raise InputError("no valid token has that id or person; see `token list`")
    return list(revoked.values())
