"""A run as Markdown tables."""

from itertools import groupby

from benchmarks.measure import Figure, Ratio


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in rows)


def _role(subject: str) -> str:
    """Name a subject's column. Each protocol has its own SDK, and they share one."""
    return (
        "SDK, " + subject.rpartition(", ")[2]
        if subject.endswith((", stock", ", aiohttp"))
        else subject
    )


def figure_tables(figures: list[Figure]) -> str:
    tables = []
    for unit, group in groupby(figures, lambda figure: figure.unit):
        cells = {(figure.case, _role(figure.subject)): _number(figure.value) for figure in group}
        cases, subjects = (list(dict.fromkeys(axis)) for axis in zip(*cells, strict=True))
        rows = [[case, *(cells.get((case, subject), "") for subject in subjects)] for case in cases]
        tables.append(_table([[unit, *subjects], *rows]))
    return "\n".join(tables)


def _verdict(ratio: Ratio) -> str:
    if ratio.within(ratio.target):
        return "met"
    return "missed" if ratio.within(ratio.gate) else "REGRESSION"


def ratio_table(ratios: list[Ratio]) -> str:
    rows = [["ratio", "measured", "target", ""]]
    for ratio in ratios:
        goal = ["", ""]
        if ratio.target is not None:
            goal = [f"{'≥' if ratio.higher_is_better else '≤'} {ratio.target:g}", _verdict(ratio)]
        rows.append([ratio.name, _number(ratio.value), *goal])
    return _table(rows) if ratios else ""
