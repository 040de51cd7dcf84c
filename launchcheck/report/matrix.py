"""The table of busbw between pairs of hosts."""

from collections.abc import Iterator, Sequence

from launchcheck.model.enums import PairStatus
from launchcheck.model.report import Pair

_MOST_HOSTS = 12
_MOST_PAIRS = 8


def _cell(pair: Pair | None) -> str:
    if pair is None or pair.busbw_gbps is None:
        return "FAIL" if pair else "-"
    return f"{pair.busbw_gbps:.3g}" + ("" if pair.status == PairStatus.PASS else "!")


def matrix(hosts: Sequence[str], pairs: Sequence[Pair]) -> Iterator[str]:
    if len(hosts) > _MOST_HOSTS:
        yield f"  the slowest of {len(pairs)} pairs, as busbw in GB/s (--json has them all)"
        for pair in sorted(pairs, key=lambda pair: pair.busbw_gbps or 0)[:_MOST_PAIRS]:
            yield f"  {' ↔ '.join(pair.hosts)}  {_cell(pair)}"
        return
    by_ends = {frozenset(pair.hosts): pair for pair in pairs}
    rows = [
        ["GB/s", *hosts],
        *([one, *(_cell(by_ends.get(frozenset((one, other)))) for other in hosts)] for one in hosts),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        yield "  " + "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
