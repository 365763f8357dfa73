"""Each way of logging in to NATS: a server's configuration, and settings that it takes and refuses."""

import base64
import json
import os
from dataclasses import dataclass, field

import nkeys
import trustme

SECRET = "correct-horse-battery"
WRONG = "incorrect-donkey-staple"


@dataclass
class Login:
    config: str
    right: dict
    wrong: dict
    secrets: list = field(default_factory=lambda: [SECRET, WRONG])


def environment(server, settings):
    """`{address}` in a URL stands for the server's."""
    url = settings.get("NATS_URL", "nats://{address}").format(address=f"127.0.0.1:{server.port}")
    return {**settings, "NATS_URL": url, "TEAMBUS_LOG": "debug"}


def token(_folder):
    return Login(f'authorization {{ token: "{SECRET}" }}', {"NATS_TOKEN": SECRET}, {"NATS_TOKEN": WRONG})


def token_in_url(folder):
    right, wrong = ({"NATS_URL": f"nats://{secret}@{{address}}"} for secret in (SECRET, WRONG))
    return Login(token(folder).config, right, wrong)


def password(_folder):
    right, wrong = ({"NATS_USER": "ada", "NATS_PASSWORD": secret} for secret in (SECRET, WRONG))
    return Login(f'authorization {{ user: ada, password: "{SECRET}" }}', right, wrong)


def password_in_url(_folder):
    right, wrong = ({"NATS_URL": f"nats://ada:{secret}%2F%2C%40@{{address}}"} for secret in (SECRET, WRONG))
    return Login(f'authorization {{ user: ada, password: "{SECRET}/,@" }}', right, wrong)


def nkey(folder):
    known, stranger = _key(nkeys.PREFIX_BYTE_USER), _key(nkeys.PREFIX_BYTE_USER)
    seeds = [key.seed.decode() for key in (known, stranger)]
    right, wrong = ({"NATS_NKEY": _write(folder, seed + "\n")} for seed in seeds)
    return Login(f"authorization {{ users: [{{nkey: {_public(known)}}}] }}", right, wrong, seeds)


def credentials_file(folder):
    operator = _key(nkeys.PREFIX_BYTE_OPERATOR)
    system, account, foreign = (_key(nkeys.PREFIX_BYTE_ACCOUNT) for _ in range(3))
    unlimited = dict.fromkeys(("subs", "data", "payload"), -1)
    storage = dict.fromkeys(("conn", "mem_storage", "disk_storage", "streams", "consumer"), -1)
    user = _key(nkeys.PREFIX_BYTE_USER)

    def issued_by(issuer):
        text = (
            f"-----BEGIN NATS USER JWT-----\n{_jwt(issuer, user, type='user', **unlimited)}\n"
            "------END NATS USER JWT------\n\n"
            f"-----BEGIN USER NKEY SEED-----\n{user.seed.decode()}\n------END USER NKEY SEED------\n"
        )
        return {"NATS_CREDS": _write(folder, text)}

    config = f"""
        operator: "{_write(folder, _jwt(operator, operator, type="operator"))}"
        system_account: {_public(system)}
        resolver: MEMORY
        resolver_preload {{
            {_public(system)}: "{_jwt(operator, system, type="account", limits=unlimited)}"
            {_public(account)}: "{_jwt(operator, account, type="account", limits=unlimited | storage)}"
        }}
    """
    return Login(config, issued_by(account), issued_by(foreign), [user.seed.decode()])


def tls(folder, *, host="127.0.0.1", options=""):
    authority = trustme.CA()
    pair = _write(folder, authority.issue_cert(host).private_key_and_cert_chain_pem.bytes().decode())
    right, wrong = (
        {"NATS_URL": "tls://{address}", "NATS_CA": _write(folder, ca.cert_pem.bytes().decode())}
        for ca in (authority, trustme.CA())
    )
    return Login(f'tls {{\n cert_file: "{pair}"\n key_file: "{pair}"\n {options}\n}}', right, wrong)


def mutual_tls(folder):
    authority = trustme.CA()
    server = tls(folder, options=f'verify: true\n ca_file: "{_write(folder, authority.cert_pem.bytes().decode())}"')

    def signed_by(ca):
        leaf = ca.issue_cert("ada@example.org")
        files = {"NATS_CERT": leaf.cert_chain_pems[0], "NATS_KEY": leaf.private_key_pem}
        return server.right | {name: _write(folder, pem.bytes().decode()) for name, pem in files.items()}

    return Login(server.config, signed_by(authority), signed_by(trustme.CA()), ["PRIVATE KEY"])


def _key(kind):
    return nkeys.from_seed(nkeys.encode_seed(os.urandom(32), kind))


def _public(key):
    return key.public_key.decode()


def _jwt(issuer, subject, **claims):
    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    header = {"typ": "JWT", "alg": "ed25519-nkey"}
    body = {"iss": _public(issuer), "sub": _public(subject), "nats": {**claims, "version": 2}}
    signed = b".".join(encoded(json.dumps(part).encode()) for part in (header, body))
    return (signed + b"." + encoded(issuer.sign(signed))).decode()


def _write(folder, text):
    path = folder / os.urandom(6).hex()
    path.write_text(text)
    return str(path)
