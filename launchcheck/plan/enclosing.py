"""Turns the plan of an inner command into that of the wrapper or script which runs it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from launchcheck.model.plan import UNKNOWN, VISIBLE, Plan, Rank


def enclosed(
    outer: Plan, inner: Plan, words: Sequence[str], offset: int, before: Mapping[str, str], after: Mapping[str, str]
) -> Plan:
    """`words` give a command the inner one's surroundings, and `offset` is where that begins in the outer argv.

    `before` is the outer command's environment, and `after` the inner one's.
    """
    rank_count, remote, container = inner.rank_count, inner.remote, inner.container_run
    rank_count = rank_count and replace(rank_count, index=rank_count.index + offset)
    if remote and remote.relaunch and offset < len(outer.argv):
        remote = replace(remote, relaunch=(*outer.argv[:offset], *remote.relaunch))
    if container:  # the runtime gets those surroundings, and hands on what it will
        return replace(
            inner,
            argv=outer.argv,
            remote=remote,
            rank_count=rank_count,
            container_run=replace(container, wrappers=(*words, *container.wrappers)),
            launcher_argv=(*words, *inner.launcher_argv) if container.runs_launcher_outside else inner.launcher_argv,
        )
    return replace(
        inner,
        argv=outer.argv,
        remote=remote,
        ranks=_ranks_with(_changed_variables(before, after), inner),
        wrappers=(*words, *inner.wrappers),
        rehearsal_argv=(*words, *inner.rehearsal_argv),
        launcher_argv=(*words, *inner.launcher_argv) if inner.launcher_argv else (),
        rank_count=rank_count,
    )


def _changed_variables(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str]:
    # A search path is left out: a module or an activation may have changed it in ways that are not known here.
    changed = {
        name: value for name, value in after.items() if before.get(name) != value and not name.endswith(("PATH", "PWD"))
    }
    return {name: value for name, value in changed.items() if UNKNOWN not in value or name == VISIBLE}


def _ranks_with(variables: dict[str, str], plan: Plan) -> tuple[Rank, ...]:
    """A rank on another host gets only those that the launcher forwards."""
    if not variables:
        return plan.ranks
    remote = plan.remote
    forwarded = {name: value for name, value in variables.items() if remote is None or remote.passes(name)}

    def with_variables(rank: Rank) -> Rank:
        is_local = remote is None or rank.host == remote.origin
        return replace(rank, env=(variables if is_local else forwarded) | rank.env)

    return tuple(map(with_variables, plan.ranks))
