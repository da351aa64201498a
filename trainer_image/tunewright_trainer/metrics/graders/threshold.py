"""A grader with `pass_threshold`, whose mean is the pass rate of OpenAI's evals."""

from dataclasses import dataclass

from tunewright_trainer.metrics.grades import Case, Grade, Grader


@dataclass
class PassThreshold(Grader):
    """An answer on which the grader raises has not passed."""

    grader: Grader
    least: float
    scale = (0, 1)

    def lacks(self, case: Case) -> str | None:
        return self.grader.lacks(case)

    def grade(self, cases: list[Case]) -> list[Grade]:
        return [
            each
            if each.value is None or each.has_raised
            else each._replace(value=float(each.value >= self.least))
            for each in self.grader.grade(cases)
        ]

    def try_out(self, cases: list[Case]) -> str | None:
        return self.grader.try_out(cases)
