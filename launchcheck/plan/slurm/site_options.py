"""Options that a site's own plug-in adds to srun and sbatch."""

from collections.abc import Sequence

from launchcheck.plan.context import Launch
from launchcheck.plan.options import Options, Parsed


def note_unknown_options(table: Options, options: Parsed, words: Sequence[str], launch: Launch) -> None:
    """One that has its value joined to it cannot be mistaken for the program. One that is like Slurm's may be a typo."""
    for flag in options.unknown:
        import difflib

        has_its_value = flag.startswith("--") and any(word.startswith(flag + "=") for word in words)
        if has_its_value and not difflib.get_close_matches(flag[2:], table.value_counts, 1, 0.8):
            launch.assumptions.append(f"{flag} is an option of the site's, and leaves the layout alone")
        else:
            launch.not_understood.append(flag)
