"""When a launcher may be asked for its layout, by having it run `echo` in the program's place.

An answer also shows that options which launchcheck does not know were rightly told apart from the program.
"""

from collections.abc import Sequence

from launchcheck.model.plan import UNKNOWN
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.doubts import names_a_pipe
from launchcheck.plan.options import Parsed


def may_ask(argv: Sequence[str], parts: Sequence[Parsed], context: Context, launch: Launch) -> bool:
    """Call it while `launch.not_understood` holds only what rules asking out."""
    if context.run is None or context.in_batch_script or launch.not_understood:
        return False
    if launch.container and not launch.tasks_container:  # the question would start one
        return False
    if UNKNOWN in "".join(launch.launcher_argv) or names_a_pipe(launch.launcher_argv, context):
        return False
    return all(_program_is_beyond_doubt(argv, options, context) for options in parts)


def _program_is_beyond_doubt(argv: Sequence[str], options: Parsed, context: Context) -> bool:
    """If what was taken for an unknown option's value were the program after all, asking would run it."""
    if not options.guessed_values:
        return True
    if context.opaque or options.last("wdir", "chdir", "path", "export"):  # it may be looked for anywhere
        return False

    def can_be_run(word: str) -> bool:
        return bool(context.which(word) or context.which("./" + word))

    return any(map(can_be_run, argv[options.end : options.end + 1])) and not any(
        map(can_be_run, options.guessed_values)
    )
