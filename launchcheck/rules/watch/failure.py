"""A watched job that has ended badly: which rank went first, and why."""

import re
from collections.abc import Sequence

from launchcheck.analysis.stalls import Counts
from launchcheck.logs.classify import is_follow_on, known_fault
from launchcheck.model.report import Placement
from launchcheck.model.watch import Beat, Ending, RankState
from launchcheck.model.words import ending as how_it_ended
from launchcheck.rules.diagnosis import INFERRED, OBSERVED, Diagnosis, diagnosis
from launchcheck.rules.watch.phrases import line_of, who


def first_cause(ending: Ending, placements: Sequence[Placement]) -> Diagnosis:
    raised = [each for each in ending.gone if each.error and (not is_follow_on(each.error) or known_fault(each.error, True))]  # fmt: skip
    raised += [each for each in ending.gone if each.error.startswith("ProcessRaisedException")]
    ranks = [each for each in ending.gone if each.has_group]
    quiet = [each for each in ranks if not each.error]
    # A process with no group may be a helper, whose failure the job has survived.
    if own := [each for each in raised if each.has_group] or raised:
        return _raised(own[0], placements)
    needed_it = [each for each in ranks if each.error]
    launcher = " ".join(each.error for each in ending.gone if each.rank is None)
    if quiet:
        return _went_quietly(quiet[0], needed_it, launcher, placements)
    if needed_it:
        lines = [
            f"{_named(needed_it[0], placements)} lost a peer, whose own end was not seen",
            line_of(needed_it[0].spot),
        ]
        return diagnosis("rank-crashed", "watch", INFERRED, lines, "give the job's output to launchcheck explain")
    lines = [f"the job {how_it_ended(ending.exit_status)}, and no rank ended with an exception"]
    return diagnosis("rank-crashed", "watch", INFERRED, lines, "give its output to launchcheck explain")


def _named(beat: Beat, placements: Sequence[Placement]) -> str:
    return f"a process on {beat.host}" if beat.rank is None else who([beat.rank], [beat.host], placements)


def _raised(beat: Beat, placements: Sequence[Placement]) -> Diagnosis:
    known, said = known_fault(beat.error, True), beat.error.strip().splitlines()
    quoted = dict.fromkeys([said[0], known.line if known else said[-1]])
    lines = [f"{_named(beat, placements)} failed first", line_of(beat.spot), *(f"| {line[:300]}" for line in quoted)]
    code, fix = (known.code, None) if known else ("rank-crashed", "start from that line")
    ranks = [] if beat.rank is None else [beat.rank]
    return diagnosis(code, "watch", OBSERVED, lines, fix, ranks=ranks, hosts=[beat.host])


def _went_quietly(beat: Beat, others: Sequence[Beat], launcher: str, placements: Sequence[Placement]) -> Diagnosis:
    """`launcher` is torchrun's own exception, which has each failed rank's process id and status."""
    status = re.search(rf"exitcode *: (-?\d+) \(pid: {beat.pid}\)", launcher)
    how = how_it_ended(int(status[1])) if status else "was killed" if beat.state == RankState.LOST else "ended"
    if "SIGTERM" in how and others:  # the launcher ended it only after the others had lost it
        how = "left the group"
    code, fix = "rank-crashed", "read the last lines that it printed"
    if "SIGKILL" in how:
        code, fix = "host-out-of-memory", "unless somebody killed it, ask for more memory, or start fewer data-loader workers"  # fmt: skip
    elif how == "ended" and others and Counts([beat, *others]).is_behind(beat):
        code, fix = "collective-mismatch", "unless it printed an error, find the collective that it skipped"
    lines = [
        f"{_named(beat, placements)} {how} first, with no uncaught exception",
        f"It was last seen at {line_of(beat.spot)}",
        *(f"Rank {each.rank} still needed it at {line_of(each.spot)}" for each in others[:1]),
    ]
    doubt = None if status or others or beat.state == RankState.LOST else "it may have ended well"
    return diagnosis(code, "watch", OBSERVED, lines, fix, doubt=doubt, ranks=[beat.rank or 0], hosts=[beat.host])
