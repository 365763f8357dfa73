"""Bedrock's region, credentials and client, which come from boto3."""

import math
import os
from typing import Any

import anyio.to_thread
import boto3
import botocore
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from teambus_protocol.schema.errors import InvalidInput
from teambus_worker.models.endpoint import Endpoint
from teambus_worker.models.failures import CONNECT_SECONDS

_KEPT_CONNECTIONS = 1000


def checked_url(model: str, url: str, *, has_key: bool) -> str:
    """The URL to call. Raises `InvalidInput` unless there is a region, and a key or other credentials."""
    try:
        session = boto3.Session()
        if not (region := _region(session)):
            raise InvalidInput(f"The model {model!r} has no region. Set AWS_REGION, as in AWS_REGION=us-east-1.")
        if not (has_key or session.get_credentials()):
            raise InvalidInput(
                f"The model {model!r} has no credentials. Set AWS_BEARER_TOKEN_BEDROCK, or AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or pass api_key=."
            )
        unsigned = Config(signature_version=botocore.UNSIGNED)
        return url or session.client("bedrock-runtime", region, config=unsigned).meta.endpoint_url
    except (BotoCoreError, ClientError) as error:
        raise InvalidInput(f"The model {model!r} cannot use this machine's AWS settings: {error}") from None


def client_for(endpoint: Endpoint, timeout: float) -> Any:
    config = Config(
        connect_timeout=CONNECT_SECONDS,
        read_timeout=timeout,
        retries={"total_max_attempts": 1},
        max_pool_connections=_KEPT_CONNECTIONS,
        proxies=dict.fromkeys(("http", "https"), endpoint.proxy) if endpoint.proxy else {},
        # Left to itself, boto3 would send the environment's key to any URL.
        signature_version=botocore.UNSIGNED if endpoint.key else "v4",
    )
    session = boto3.Session()
    client = session.client("bedrock-runtime", _region(session), endpoint_url=endpoint.shown, config=config)
    if endpoint.key:

        def authorize(request: Any, **_: object) -> None:
            request.headers["Authorization"] = f"Bearer {endpoint.key}"

        client.meta.events.register("before-send.bedrock-runtime", authorize)
    # boto3 blocks a thread for each call, and anyio allows 40 by default.
    anyio.to_thread.current_default_thread_limiter().total_tokens = math.inf
    return client


def _region(session: Any) -> str | None:
    """boto3 alone, of AWS's libraries, does not read AWS_REGION."""
    return os.environ.get("AWS_REGION") or session.region_name or None
