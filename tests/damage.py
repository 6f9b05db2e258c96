"""The ways in which a set goes wrong, for the tests of every convention."""

import shutil
from pathlib import Path

from support import INCOMPLETE, INCONSISTENT, merge, run, snapshot


def check_damage_is_refused(parts, strangers, scratch, *flags, unseen=()):
    """Loses a middle part and the last, overwrites one with a copy of another, and swaps in one of another step.

    `parts` are a whole set of three or more, in rank order, and `strangers` the same ranks at another step. `unseen`
    names the cases ("middle", "last", "duplicate", "step") of which the files hold no evidence. Those must merge, and
    a set without a part must not be called proved. The parts are overwritten and restored, so they must be
    the test's own copies. Returns the message of each refusal, by case.
    """
    parts, scratch = [Path(part) for part in parts], Path(scratch) / "damage"
    scratch.mkdir()
    middle = len(parts) // 2
    merge(parts, scratch / "whole.h5", *flags)
    messages = {}

    def check(case, inputs, *codes):
        if case in unseen:
            report = merge(inputs, scratch / f"{case}.h5", *flags)
            assert len(inputs) == len(parts) or not report["proved_complete"], case
            return
        before = snapshot(scratch), snapshot(parts[0].parent)
        done = run("merge", *inputs, "-o", scratch / "refused.h5", *flags, code=None)
        assert done.returncode in codes, f"{case}: exit {done.returncode}: {done.stderr}"
        assert (snapshot(scratch), snapshot(parts[0].parent)) == before
        messages[case] = done.stderr

    check("middle", parts[:middle] + parts[middle + 1 :], INCOMPLETE)
    check("last", parts[:-1], INCOMPLETE)
    # The impostor takes the part's own name and place, so that only the contents can give it away.
    original = shutil.copy2(parts[middle], scratch / "original")
    try:
        shutil.copyfile(parts[middle - 1], parts[middle])
        check("duplicate", parts, INCONSISTENT, INCOMPLETE)
        shutil.copyfile(strangers[middle], parts[middle])
        check("step", parts, INCONSISTENT)
    finally:
        shutil.copyfile(original, parts[middle])
    return messages
