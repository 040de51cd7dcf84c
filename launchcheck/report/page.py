"""The report as one HTML page, which loads nothing and runs no script."""

import shlex

from launchcheck.model.report import Finding, Report
from launchcheck.report import figures
from launchcheck.report.host_map import host_map
from launchcheck.report.hosts import list_lines
from launchcheck.report.markup import Markup, tag
from launchcheck.report.tables import tables
from launchcheck.report.text import heading, summary

_HEAD = Markup("""
<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --line: #8884 }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin-top: 2rem } h3 { font-size: 1rem; margin: 0 }
pre, td { white-space: pre-wrap } pre { margin: .5rem 0 } section { overflow-x: auto }
table { border-collapse: collapse } th, td { text-align: left; vertical-align: top; padding: .25rem .6rem; border-bottom: 1px solid var(--line) }
th, #pairs td, td:first-child, td:nth-last-child(2) { overflow-wrap: normal }
.pass { --tone: #2a8a4a } .warn, .warning, .inconclusive { --tone: #b57800 } .fail, .error { --tone: #d33 } .note { --tone: #38b }
h1 { color: var(--tone) } article { border-left: 4px solid var(--tone); padding: .3rem .8rem; margin: 1rem 0 }
.rank { display: inline-block; border: 1px solid var(--tone, var(--line)); color: var(--tone); border-radius: 4px; padding: 0 .4rem; margin: 2px }
#hosts { border-collapse: separate; border-spacing: 1px; font-size: 11px; line-height: 12px } #hosts th { padding: 0 .4rem 0 0; border: 0; font-weight: normal; white-space: nowrap }
#hosts td { width: 12px; min-width: 12px; height: 12px; padding: 0; border: 0; text-align: center; font-weight: bold } #hosts .bad { outline: 2px solid #d33 }
svg { max-width: 40rem; font-size: 12px } text { fill: currentColor } circle { fill: #38b }
polyline, .axis { fill: none; stroke: #38b; stroke-width: 2 } .axis { stroke: #888; stroke-width: 1 }
</style>
""")


def _finding(finding: Finding) -> Markup:
    headline, _, details = finding.message.partition("\n")
    fixes = "\n".join(f"{' or' if number else 'fix'}: {fix}" for number, fix in enumerate(finding.fix.split("\n")))
    title = tag("h3", f"{finding.severity}[{finding.code}]: {headline}")
    return tag("article", title, tag("pre", details), tag("pre", fixes), class_=finding.severity)


def as_page(report: Report) -> str:
    argv = report.evidence.plan.argv
    title = f"launchcheck: {summary(report) if argv else report.verdict}"
    sections = {
        "Good and bad hosts": [tag("pre", "\n".join(list_lines(report.hosts)))] if report.hosts else [],
        "Findings": list(map(_finding, report.findings)),
        "All hosts": list(host_map(report)),
        "Bandwidth against message size": list(figures.bandwidth_chart(report)),
        "Pairs of hosts": list(figures.heat_map(report)),
        "Ranks and GPUs": list(figures.rank_map(report)),
    }
    for name, headings, rows in tables(report):
        lines = [tag("tr", (tag("td", cell) for cell in row)) for row in rows]
        sections[name] = [tag("table", tag("tr", (tag("th", each) for each in headings)), lines)]
    body = tag(
        "body",
        tag("h1", title, class_=report.verdict),
        [tag("pre", shlex.join(argv)), tag("p", " · ".join(heading(report)))] if argv else [],
        [tag("p", "Checked on ", tag("time", report.evidence.date))] if report.evidence.date else [],
        (tag("section", tag("h2", name), parts) for name, parts in sections.items() if parts),
    )
    return "<!doctype html>\n" + tag("html", tag("head", _HEAD, tag("title", title)), body, lang="en") + "\n"
