"""`teambus doctor`'s check of what teams need against what the NATS account allows."""

from collections.abc import AsyncIterator

from teambus.cli.findings import Finding
from teambus_protocol.bus.account import account
from teambus_protocol.bus.jetstream import MAKE_ROOM, Store
from teambus_protocol.bus.sizes import ACCEPT_BELOW, room_on_disk, stream_sizes
from teambus_protocol.bus.streams import stream_configs
from teambus_protocol.schema.teams import TeamSpec

WARN_FROM = 0.7


async def check_account(store: Store, teams: list[TeamSpec]) -> AsyncIterator[Finding]:
    names = store.names
    infos = {name: await store.info(name) for name in stream_configs(names)}
    replicas = store.bus.settings.replicas or infos[names.sessions].config.get("num_replicas", 1)
    found = await account(store, replicas)
    limits, others = found.limits, found.streams - sum(bool(info.config) for info in infos.values())

    needs = f"the namespace needs {len(infos)}, beside {others} of others"
    yield _within("streams", needs, len(infos) + others, limits.max_streams, "Raise max_streams")

    for_teams = 2 * max(len(teams), 1) + sum(team.notifies for team in teams)  # Its inbox, wake-ups and notices.
    for_agents = len({agent.queue for team in teams for agent in team.agents()})
    needs = f"its teams need {for_teams} on one stream, and their agents {for_agents} on another"
    remedy = "Raise max_consumers, which counts for each stream, or split the teams among namespaces"
    yield _within("consumers", needs, max(for_teams, for_agents), limits.max_consumers, remedy)

    if folder := store.bus.settings.folder:
        room = int(room_on_disk(folder, ACCEPT_BELOW))
        if room > 0:
            yield Finding("disk", "ok", f"{folder} has room for {room:,} more bytes")
        else:
            yield Finding(
                "disk", "failed", f"the disk of {folder} is nearly full, so tasks are refused. Make room on it"
            )

    sizes = await stream_sizes(store)
    if sized := {name: info for name, info in infos.items() if info.config.get("max_bytes", 0) > 0}:
        sizes = sizes if store.bus.settings.storage else {name: sized[name].config["max_bytes"] for name in sized}
        shares = {name: info.state["bytes"] / info.config["max_bytes"] for name, info in sized.items()}
        share, name = max((share, name) for name, share in (shares | {names.set_aside: 0}).items())
        detail = f"the fullest stream, {name}, holds {share:.0%} of its size"
        if share < WARN_FROM:
            yield Finding("store", "ok", detail)
        else:
            detail += f", and tasks are refused from {ACCEPT_BELOW:.0%}. {MAKE_ROOM}"
            yield Finding("store", "warning" if share < ACCEPT_BELOW else "failed", detail)
    if total := sum(sizes.values()):
        yield _within(
            "storage", f"the streams reserve {total:,} bytes", total, limits.max_storage, "Lower TEAMBUS_STORAGE"
        )


def _within(check: str, needs: str, count: int, limit: int, remedy: str) -> Finding:
    if limit <= 0:
        return Finding(check, "ok", f"{needs}; the account sets no limit")
    detail = f"{needs}; the account allows {limit:,}"
    return Finding(check, "ok", detail) if count <= limit else Finding(check, "failed", f"{detail}. {remedy}")
