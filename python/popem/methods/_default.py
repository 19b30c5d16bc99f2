"""The method that needs no choosing."""

from ._base import Method, Plan, Setting
from ._presets import HillClimbing


class Default(Method):
    """What `method=None` runs; it has no parameters. `docs/methods.md` explains it."""

    def _plan(self, setting: Setting) -> Plan:
        batch_size, generation = setting.small_steps()
        if not setting.space._packed:
            return HillClimbing()._plan(setting)
        return Plan({"Pyramid": {"generation": generation}}, batch_size)
