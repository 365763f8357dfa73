"""The providers that an id can name, and where each one's settings come from."""

from typing import NamedTuple

from teambus_worker.models.endpoint import OPENAI_URL


class Provider(NamedTuple):
    sdk: str
    """The module that speaks its API."""
    key_variables: tuple[str, ...]
    url_variable: str
    url: str
    settings_prefix: str
    """Begins the names of the parameters that are its alone."""
    priced_as: str
    traced_as: str
    """Its names in genai-prices, and in OpenTelemetry's conventions."""


PROVIDERS = {
    "anthropic": Provider(
        "anthropic",
        ("ANTHROPIC_API_KEY",),
        "ANTHROPIC_BASE_URL",
        "https://api.anthropic.com",
        "anthropic_",
        "anthropic",
        "anthropic",
    ),
    "openai-responses": Provider(
        "openai", ("OPENAI_API_KEY",), "OPENAI_BASE_URL", OPENAI_URL, "openai_", "openai", "openai"
    ),
    "google": Provider(
        "google.genai",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "GOOGLE_GEMINI_BASE_URL",
        "https://generativelanguage.googleapis.com",
        "google_",
        "google",
        "gcp.gemini",
    ),
    # boto3 finds the URL from the region, and takes any of AWS's credentials in place of a key.
    "bedrock": Provider(
        "boto3", ("AWS_BEARER_TOKEN_BEDROCK",), "AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "", "bedrock_", "aws", "aws.bedrock"
    ),
}


def names_a_provider(id: str) -> bool:
    prefix, _, name = id.partition(":")
    return prefix in PROVIDERS and bool(name.strip())
