"""The method that needs no choosing."""

from ._base import Method, Plan, Setting
from ._evolution import usual_population


class Default(Method):
    """What `method=None` runs; it has no parameters. `docs/methods.md` explains it."""

    def _plan(self, setting: Setting) -> Plan:
        if setting.space._is_discrete:
            batch_size, generation = setting.small_steps()
            return Plan({"Pyramid": {"generation": generation}}, batch_size)
        batch_size, generation = setting.small_steps(usual_population(setting.space))
        lanes = {"plan": setting.archive or {}, "generation": generation, "batch_size": batch_size}
        name = "Niching" if setting.archive else "Portfolio"
        return Plan({name: lanes}, batch_size, finds_optima=bool(setting.archive))
