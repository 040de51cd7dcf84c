"""When a launcher may be asked for its layout, by having it run `echo` in the program's place.

An answer also shows that options which launchcheck does not know were rightly told apart from the program.
"""

from collections.abc import Sequence

from launchcheck.model.plan import UNKNOWN
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.doubts import names_a_pipe
from launchcheck.plan.options import Parsed


def may_ask(words: Sequence[str], parts: Sequence[Parsed], context: Context, launch: Launch) -> bool:
    """`words` are the launcher's own. Call it while `launch.not_understood` holds only what rules asking out."""
    if context.run is None or context.in_batch_script or launch.container or launch.not_understood:
        return False
    if UNKNOWN in "".join(words) or names_a_pipe(words, context):
        return False
    # If such a word were the program after all, asking would run it.
    return not any(context.which(word) or context.opaque for options in parts for word in options.guessed_values)
