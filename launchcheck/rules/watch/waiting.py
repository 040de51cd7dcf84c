"""Ranks that wait for another: for good, or at every step."""

from collections.abc import Sequence

from launchcheck.analysis.stalls import late_folds, may_be_saving, odd_folds
from launchcheck.model.report import Placement
from launchcheck.model.watch import Fold, RankState, Stall, Straggler
from launchcheck.model.words import numbered
from launchcheck.rules.diagnosis import INFERRED, OBSERVED, Diagnosis, Impact, diagnosis
from launchcheck.rules.watch.phrases import fold_lines, line_of, spot_lines, who

_FORMS_A_GROUP = ("init_process_group", "init", "new_group")


def stalled(stall: Stall, check: str, placements: Sequence[Placement], doubt: str | None = None) -> Diagnosis:
    late = late_folds(stall)
    culprits = late or odd_folds(stall)
    ranks = [rank for fold in culprits for rank in fold.ranks]
    hosts = list(dict.fromkeys(host for fold in culprits for host in fold.hosts))
    waiting = numbered("rank", (rank for fold in stall.folds if fold.waits for rank in fold.ranks))
    they, how_long, fix = who(ranks, hosts, placements), f"{stall.seconds:.0f} s", None
    have = "has" if len(ranks) == 1 else "have"
    if late and all(fold.state == RankState.ENDED for fold in late):
        code, headline = "collective-mismatch", f"{they} {have} ended, and left {waiting} waiting for {how_long}"
    elif late:
        code, headline = "rank-stuck", f"{they} {have} kept {waiting} waiting for {how_long}"
        fix = fix_for(late[0])
    elif stall.unseen:
        code, headline = "rank-stuck", f"for {how_long}, {waiting} waited for ranks that are not seen"
        ranks, hosts, culprits = list(stall.unseen), [], []
        doubt = doubt or f"nothing is known of {numbered('rank', stall.unseen)}"
    elif culprits:
        code, headline = (
            "collective-mismatch",
            f"{they} {have} waited in another collective than the rest for {how_long}",
        )
        if len(culprits) == len(stall.folds):
            headline = f"{they} have waited for {how_long}, in calls that do not match"
    else:
        call = stall.folds[0].spot.call
        code = "rendezvous-timeout" if call in _FORMS_A_GROUP else "collective-timeout"
        headline = f"every rank has waited in {call or 'one collective'} for {how_long}, and none is late"
        fix = "check the master's address and the number of ranks" if call in _FORMS_A_GROUP else None
        fix = fix or "run launchcheck check --level full with this command, to find the GPU or the link"
    if stall.is_over:
        doubt = "the job went on afterwards"
    elif late and all(map(may_be_saving, late)):
        doubt = doubt or "it may only be saving"
    lines = [headline, *fold_lines(stall.folds, culprits)]
    return diagnosis(code, check, OBSERVED, lines, fix, doubt=doubt, ranks=ranks, hosts=hosts)


def fix_for(fold: Fold) -> str | None:
    if fold.state == RankState.STOPPED:
        return "find what sent it SIGSTOP, such as a debugger; kill -CONT lets it go on"
    if any(
        part in fold.spot.inside for part in ("socket.py", "ssl.py", "in create_connection", "_http.py", "httpcore")
    ):
        return "it waits for the network: download what it needs beforehand, and for Hugging Face set HF_HUB_OFFLINE=1"
    return None


def slow(straggler: Straggler, check: str, placements: Sequence[Placement]) -> Diagnosis:
    ranks, hosts = [straggler.rank], [straggler.host]
    lines = [
        f"the other ranks keep waiting for {who(ranks, hosts, placements)}",
        f"They spend {straggler.others_waiting_share:.0%} of their time in calls that wait, and it spends {straggler.waiting_share:.0%}.",
        f"Most of its time goes to {line_of(straggler.spot)}",
        *spot_lines(straggler.spot),
    ]
    return diagnosis("slow-rank", check, INFERRED, lines, impact=Impact.HARMS, ranks=ranks, hosts=hosts)
