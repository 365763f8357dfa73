"""Sealing what passes through the queues, the journals and the index, so that erasing a session erases that too.

NATS leaves the bytes of a message in its files when it is acknowledged, replaced or purged, and they cannot be reached
afterwards. So users' words go to those streams only encrypted, with a key from their task's record. That record
stays until the session is deleted, and is then overwritten. This hides nothing from anyone who can read the bus.
"""

import secrets

from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema import codec
from teambus_protocol.schema.codec import Damaged
from teambus_protocol.schema.commands import TaskRecord

KEYS_KEPT = 20_000


def new_sealing_key() -> bytes:
    return secrets.token_bytes(SecretBox.KEY_SIZE)


async def seal(store: Store, record: int, data: bytes) -> bytes | None:
    """None if the task with that record has no key. If the record is gone, nobody will be able to read the result."""
    try:
        key = await _sealing_key(store, record)
    except Damaged:
        key = new_sealing_key()
    return bytes(SecretBox(key).encrypt(data)) if key else None


async def unseal(store: Store, record: int, sealed: bytes) -> bytes:
    try:
        return SecretBox(await _sealing_key(store, record)).decrypt(sealed)
    except CryptoError:
        raise Damaged("The message cannot be unsealed, since the record of its task was lost.") from None


def remember_sealing_key(store: Store, record: int, key: bytes) -> None:
    known = store.bus.sealing_keys
    known[record] = key
    if len(known) > KEYS_KEPT:
        del known[next(iter(known))]


async def _sealing_key(store: Store, record: int) -> bytes:
    if (key := store.bus.sealing_keys.get(record)) is None:
        stored = await store.get(store.names.sessions, record)
        if not stored or not stored.subject.startswith(store.names.task(None).removesuffix("*")):
            raise Damaged("The message is sealed, and the record of its task was deleted or lost.")
        remember_sealing_key(store, record, key := codec.decode(stored.data, TaskRecord).sealing_key)
    return key
