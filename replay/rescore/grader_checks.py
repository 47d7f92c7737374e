"""Checks that a grader works in the sandbox as it did in the recording."""

from reheard.common.text import one_line
from reheard.replay.rescore.fidelity import way_of_failing
from reheard.replay.rescore.gradebook import Gradebook
from reheard.replay.rescore.interference import Interference
from reheard.traces.schema.grade import Grade, Result
from reheard.traces.store.run import Run


def grade_mismatch(run: Run, recorded: Result | None, baseline: Grade) -> str | None:
    """Says how the baseline's grade differs from the recorded one, or fails for another reason."""
    if baseline.result is None:
        return f"the grader could not run: {baseline.error}"
    if recorded and baseline.result != recorded:
        return f"the baseline gets {baseline}, but the run got {recorded.upper()}"
    then = run.summary.grade
    if recorded == "fail" and then and then.output is not None:
        now, before = way_of_failing(baseline), way_of_failing(then)
        if now != before:
            sign = one_line(min(now - before or before - now), 120)
            return f"the baseline fails in another way than the run did ({sign})"
    return None


def grader_doubt(
    interference: Interference, gradebook: Gradebook, grade: Grade, same_files: bool
) -> str | None:
    """Says why a grader's verdict in the sandbox may not be the one that it would really give."""
    sandbox = interference.sandbox
    grader = sandbox.setup.grader
    assert grader is not None
    if unsound := gradebook.unsoundness():
        return f"the grader is unsound: {unsound}"
    is_vouched_for = grader.solution or (grader.tests and grade.result == "pass")
    if grade.tried_network and not (sandbox.setup.was_isolated or is_vouched_for or same_files):
        return "the grader tried to reach the network"
    if grade.result == "fail" and not (grader.solution or same_files):
        lack = interference.in_output(grade.output or "")
        return lack and f"the grader failed, and {lack}"
    return None
