"""Authenticates the API by a Bearer token, and the console by a cookie derived from one.

A cookie is EXPIRY.PROOF.SIGNATURE. The proof shows that its creator had the token, so the hashes in
Redis and Kafka are not enough to forge one. The signature is keyed with the token's hash, which the
browser never gets, so the expiry cannot be changed. Every worker can verify every cookie, even
without Redis. Only a sign-out is stored: the cookie's hash, until the cookie has expired.
"""

import hmac
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web

from worker.clock import Clock
from worker.config.snapshot import ConfigProvider
from worker.config.tokens import Token, derive_console_proof, hash_token
from worker.redis.client import REDIS_ERRORS, RedisClient

type TokensByHash = Mapping[str, Token]


@dataclass(frozen=True)
class Authenticator:
    redis: RedisClient
    config: ConfigProvider
    clock: Clock

    def authenticate_bearer(self, request: web.Request) -> Token | None:
        secret = get_bearer_secret(request)
        return self._find_token(lambda tokens: tokens.get(hash_token(secret))) if secret else None

    def authenticate_cookies(self, cookies: Collection[str]) -> Token | None:
        """Return the token of the first valid one of `cookies`."""
        now_ms = self.clock.get_wall_ms()

        def select_token(tokens: TokensByHash) -> Token | None:
            matches = (
                verify_cookie(cookie, tokens, now_ms)
                for cookie in cookies
                if not self.config.config_map.get_stamp(_get_revocation_key(cookie))
            )
            return next(filter(None, matches), None)

        return self._find_token(select_token) if cookies else None

    def revoke_cookie(self, cookie: str, expires_ms: int) -> None:
        """Make every worker reject `cookie` until `expires_ms`."""
        self.config.config_map.add_marker(_get_revocation_key(cookie), expires_ms)
        self._try_sync()

    def _find_token(self, select_token: Callable[[TokensByHash], Token | None]) -> Token | None:
        """Apply `select_token`, and retry after a sync, because the token may be new."""
        if token := select_token(self.config.get_snapshot().tokens):
            return token
        self._try_sync()
        return select_token(self.config.get_snapshot().tokens)

    def _try_sync(self) -> None:
        if self.redis.is_ready:
            with suppress(*REDIS_ERRORS):
                self.config.config_map.sync_if_changed()


def get_bearer_secret(request: web.Request) -> str:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def create_cookie(secret: str, expiry_ms: int) -> str:
    payload = f"{expiry_ms}.{derive_console_proof(secret)}"
    return f"{payload}.{_sign_payload(hash_token(secret), payload)}"


def verify_cookie(cookie: str, tokens: TokensByHash, now_ms: int) -> Token | None:
    """Return the one of `tokens` that `cookie` was derived from, if it is valid at `now_ms`."""
    payload, _, signature = cookie.rpartition(".")
    expiry_ms, _, proof = payload.partition(".")
    proof_hash = hash_token(proof)
    for token_hash, token in tokens.items():
        if token.proof_hash == proof_hash and cookie.isascii():
            is_signed = hmac.compare_digest(signature, _sign_payload(token_hash, payload))
            return token if is_signed and now_ms < int(expiry_ms) else None
    return None


def _get_revocation_key(cookie: str) -> str:
    return f"signed_out:{hash_token(cookie)}"


def _sign_payload(key: str, payload: str) -> str:
    return hmac.new(key.encode(), payload.encode(), "sha256").hexdigest()
