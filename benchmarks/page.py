"""Write docs/performance.md and its figures."""

import re
import textwrap
from collections.abc import Mapping
from pathlib import Path

from benchmarks import machine
from benchmarks.report import Report, markdown, summary
from benchmarks.worker import ROOT

_RULES = """\
- Every figure is in float64, through the public interface, with the energy balance on.
  `solve` has `accuracy=False`, since no peer estimates its error.
- Where several peers were tried, the row has the fastest.
- Times are warm unless a row says otherwise. Building a problem and compiling are not timed.
- Each side runs in a process of its own. The sides take turns, and each keeps its best time.
- Where a row names an error, a search gives each side the cheapest settings that reach it.
- The suite stops if a side misses its error, or if two sides do not compute the same thing."""


def _wrap(text: str) -> str:
    """No line starts with a number or a sign, which Markdown could take for a list."""
    tied = re.sub(r" (?=[\d=+−>-])", "\0", " ".join(text.split()))
    return textwrap.fill(tied, 100, break_on_hyphens=False).replace("\0", " ")


def write(reports: Mapping[str, Report], seconds: float, docs: Path = ROOT / "docs") -> Path:
    from benchmarks.figures import draw

    rows = [row for report in reports.values() for row in report.rows]
    blocks = [
        "# Performance",
        _wrap(
            f"""`make bench` installs the peers and runs `python -m benchmarks`, which writes this
            whole page. This run took {seconds / 60:.0f} minutes. `python -m benchmarks NAME ...`
            prints only the named cases; each section gives its name."""
        ),
        "## Speed against the peers",
        "Speed is the other's time over wgf's, so below 1 wgf is the slower.",
        markdown(summary(rows)),
        _RULES,
        "## Hardware and versions",
        markdown(machine.describe()),
    ]
    (docs / "figures").mkdir(parents=True, exist_ok=True)
    for name, report in reports.items():
        blocks += [f"## {report.title}", _wrap(f"Case `{name}`. {report.method}")]
        if plot := report.plot:
            image = f"figures/performance_{plot.name}.png"
            draw(plot, docs / image)
            blocks.append(f"![{report.title}: {plot.error} against wall time]({image})")
        blocks += map(markdown, report.tables)
    path = docs / "performance.md"
    path.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")
    return path
