"""Running the triggers that a team's stored definition has, and no others."""

import anyio
from anyio.abc import TaskGroup

from teambus.coordinator.team_code import TeamCode
from teambus.coordinator.triggers.schedules import run_schedule
from teambus.coordinator.triggers.subscriptions import Subscriber
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.schema.triggers import ScheduleSpec, TriggerSpec
from teambus_protocol.telemetry.logs import log


class RunningTriggers:
    def __init__(self, store: Store, code: TeamCode, group: TaskGroup) -> None:
        self._store, self._code, self._group = store, code, group
        self._running: dict[tuple[object, ...], anyio.TaskHandle[None]] = {}

    def follow(self, team: TeamSpec) -> None:
        """One is started again if it has changed, or anything else of the team that it looks at."""
        wanted = {(trigger, team.kind, team.policy): trigger for trigger in team.triggers}
        for gone in self._running.keys() - wanted.keys():
            self._running.pop(gone).cancel()
        for key, trigger in wanted.items():
            if key not in self._running:
                self._running[key] = self._group.create_task(self._keep_running(team, trigger))

    async def _keep_running(self, team: TeamSpec, trigger: TriggerSpec) -> None:
        while True:
            try:
                if isinstance(trigger, ScheduleSpec):
                    await run_schedule(self._store, team, trigger)
                elif (functions := self._code.subscriptions.get(trigger)) is None:
                    log().warning("leaving a subscription to coordinators that have its new code", trigger=trigger.name)
                    return
                else:
                    await Subscriber(self._store, team, trigger, functions).run()
            except Exception:
                log().exception("a trigger failed, and will be started again", trigger=trigger.name)
            await anyio.sleep(self._store.bus.settings.lease)
