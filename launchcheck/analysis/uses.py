"""What the program is seen to do, by kind."""

from launchcheck.model.program import Program, Use, UseKind


def uses_of(program: Program, *kinds: UseKind) -> list[Use]:
    return [use for use in program.uses if use.kind in kinds]


def first_use(program: Program | None, kind: UseKind) -> Use | None:
    return next(iter(uses_of(program, kind)), None) if program else None


def surely_uses(program: Program, kind: UseKind) -> bool:
    return any(use.certain for use in uses_of(program, kind))
