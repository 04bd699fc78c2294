"""Draws docs/quality_and_time.svg from the first table of docs/benchmarks.md.

Usage: python benchmarks/plot.py
"""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"
HIGHLIGHT_COLOR, DEFAULT_COLOR = "#c2410c", "#475569"


def parse_number(cell: str) -> float | None:
    """Return the first decimal number in a table cell, or None."""
    match = re.search(r"\d+(\.\d+)?", cell)
    return float(match[0]) if match else None


def main() -> None:
    table = re.search(r"(^\|.*\n)+", (DOCS_DIRECTORY / "benchmarks.md").read_text(), re.MULTILINE)[
        0
    ]
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "darkvrai", "font.size": 11}
    figure, axes = plt.subplots(figsize=(7.5, 4.4), layout="constrained")
    for row in table.splitlines()[2:]:
        name, psnr, _, relative_time = row.strip("|").split("|")
        name, psnr, relative_time = (
            re.sub(r"[*`]", "", name).strip(),
            parse_number(psnr),
            parse_number(relative_time),
        )
        color = HIGHLIGHT_COLOR if "darkvrai" in name else DEFAULT_COLOR
        if relative_time and psnr:
            axes.plot(relative_time, psnr, "o", color=color, markersize=9)
            alignment = "left" if relative_time < 1 else "right"
            offset = (9 if relative_time < 1 else -9, -4)
            axes.annotate(
                name, (relative_time, psnr), offset, textcoords="offset points", ha=alignment
            )
        elif relative_time:
            axes.axvline(relative_time, color=color, linestyle=":", ymax=0.5)
            axes.annotate(
                name, (relative_time, 0), (5, 8), ("data", "axes fraction"), "offset points"
            )
    axes.set(xscale="log", ylabel="PSNR on the simulated clips, dB", ylim=(44, 54))
    axes.set_xlabel("Time for a 1080p frame on two cores, with the baseline network as 1")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(
        DOCS_DIRECTORY / "quality_and_time.svg", metadata={"Date": None, "Creator": None}
    )


if __name__ == "__main__":
    main()
