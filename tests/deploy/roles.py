"""Logging in as the users of deploy/nats/users.conf."""

from teambus_protocol.bus.settings import Settings
from tests.support.commands import ROOT

DEPLOY = ROOT / "deploy"
PASSWORDS = {f"{role.upper()}_PASSWORD": f"{role}-password" for role in ("client", "coordinator", "worker")}


def environment(role, url):
    login = {"NATS_URL": url, "NATS_USER": role, "NATS_PASSWORD": f"{role}-password"}
    return login | {"TEAMBUS_NAMESPACE": None, "TEAMBUS_LEASE": "2"}


def settings(role, url):
    return Settings(url, user=role, password=f"{role}-password")
