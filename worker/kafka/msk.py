"""IAM authentication for Amazon MSK, with Amazon's signer library."""

import os
import re
from collections.abc import Callable
from typing import Any

from triage.errors import InputError
from worker.errors import ServiceError

MSK_MECHANISM = "AWS_MSK_IAM"


def build_msk_settings(servers: str, region: str | None) -> dict[str, Any]:
    """Return OAUTHBEARER settings. `region` defaults to that in `servers`, then to AWS_REGION."""
    region_match = re.search(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com", servers)
    region = region or (region_match[1] if region_match else None)
    region = region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if not region:
        raise InputError(f"{MSK_MECHANISM} needs a region; set aws.region, such as eu-west-1")
    return {"sasl.mechanism": "OAUTHBEARER", "oauth_cb": _create_token_callback(region)}


def _create_token_callback(region: str) -> Callable[[object], tuple[str, float]]:
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    except ImportError:
        raise InputError(f"{MSK_MECHANISM} needs: pip install 'fraud-triage[msk]'") from None

    def generate_token(_: object) -> tuple[str, float]:
        try:
            token, expires_ms = MSKAuthTokenProvider.generate_auth_token(region)
        except Exception as error:  # Without credentials, the signer raises AttributeError.
            cause = "none found" if isinstance(error, AttributeError) else type(error).__name__
            raise ServiceError(
                f"cannot authenticate to Amazon MSK with the AWS credentials ({cause}); give this "
                "process a role, or set AWS_PROFILE or AWS_ACCESS_KEY_ID"
            ) from None
        return token, expires_ms / 1000

    generate_token(None)  # Fail now: a client would time out after 10 s without the cause.
    return generate_token
