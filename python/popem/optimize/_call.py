"""One call of a search: resume if there is a file, run, and conclude."""

import math
import time
from typing import TYPE_CHECKING, Any

import numpy as np

from .._evaluation.objective import Evaluation
from .._progress import Progress, attach_result
from .._result import Result, Stop
from .._types import Array, Data, Floats
from ._noise import Assessment, reserved
from ._search import Run

if TYPE_CHECKING:
    from .._checkpoint.session import Checkpoint


class Call:
    def __init__(
        self,
        run: Run,
        evaluation: Evaluation,
        file: "Checkpoint | None",
        bar: Progress,
        callback: Any,
    ) -> None:
        self.run, self.evaluation, self.file = run, evaluation, file
        self.bar, self.callback = bar, callback
        #: Under noise, the closing evaluations: this call's, and those in the file.
        self.assessment: Assessment | None = None
        self.closing: Data = {}
        if run.violations:
            evaluation.evaluator.constrain(run.violations, run.space._layout())
        if file and file.saved:
            self._resume(file, file.saved)

    def _resume(self, file: "Checkpoint", saved: Data) -> None:
        run = self.run
        file.check(run.identity())
        run.restore(saved)
        run.check_constraints(file)
        row, merit, _ = run.driver.report(False).best()
        if row is not None and not run.is_noisy and not math.isnan(merit):
            now = self.evaluation.evaluator.values(row[None].astype(run.space._core_dtype))[0]
            file.check_objective(run.sign * merit, run.sign * now)
        self.closing = saved.get("closing", {})
        if "early" in saved:
            self.evaluation.recall(saved["early"])

    def _content(self) -> Data:
        closing = self._saved_closing()
        if self.assessment:
            estimate = self.assessment.estimate()
            if len(estimate.merits) >= len(closing.get("merits", ())):
                closing = {"after": self._spent(), "rows": estimate.rows, "merits": estimate.merits}
        return self.run.content() | {"early": self.evaluation.early(), "closing": closing}

    def _saved_closing(self) -> Data:
        """The file's closing evaluations, unless the search has gone on since."""
        return self.closing if self.closing and self.closing["after"] == self._spent() else {}

    def _spent(self) -> int:
        return self.run.driver.report(False).counts()[0]

    def _status(self) -> tuple[int, str]:
        report = self.run.driver.report(False)
        return report.counts()[0], f"best {self.run.sign * report.best()[1]:.8g}"

    def result(self) -> Result:
        try:
            if self.file is None:
                return self._finish()
            with self.file.keeping(self._content):
                return self._finish()
        except BaseException as error:
            estimate = self.assessment.estimate() if self.assessment else None
            so_far = self.run.result(Stop.INTERRUPTED, fitted=False, estimate=estimate)
            attach_result(error, self._with_early(so_far))
            raise

    def _finish(self) -> Result:
        run, seconds = self.run, self.run.limits.max_seconds
        deadline = math.inf if seconds is None else time.monotonic() + seconds
        stop = self._advance()
        if not run.is_noisy or (candidates := run.candidates()) is None:
            return self._with_early(run.result(stop))
        closing = self._saved_closing() or {"rows": candidates[:0], "merits": np.empty(0)}
        known = closing["rows"], closing["merits"]
        self.evaluation.abandon()
        self.assessment = Assessment(candidates, self._values, known)
        self.assessment.run(reserved(run.limits.max_evals), deadline, self.evaluation.at_once)
        return run.result(stop, estimate=self.assessment.estimate())

    def _values(self, rows: Array) -> Floats:
        if self.file:
            self.file.tick()
        return self.evaluation.evaluator.values(rows)

    def _advance(self) -> str:
        driver, callback = self.run.driver, self.callback
        stop, generations = None, driver.generations
        while stop is None:
            stop = driver.advance(self.evaluation.evaluator, callback is not None)
            self.bar.update(self._status)
            if self.file:
                self.file.tick()
            if callback is not None and driver.generations > generations:
                generations = driver.generations
                if callback(self.run.result(None)):
                    driver.call_off()
                    callback = None
        return stop

    def _with_early(self, result: Result) -> Result:
        """Adds what workers finished out of turn, before the run was cut short."""
        run = self.run
        if self.evaluation.pool is None or run.is_noisy:
            return result
        rows, values = self.evaluation.early().values()
        if len(values) == 0:
            return result
        result._include(rows, values)
        merits = np.nan_to_num(run.sign * values, nan=-np.inf, posinf=np.inf)
        is_better = merits.max() > np.nan_to_num(run.sign * result.fun, nan=-np.inf)
        if not (run.violations or run.archive) and is_better:
            best = merits.argmax()
            result.x, result.fun = run.space._points(rows[best]), float(values[best])
        return result
