"""Formatting a table as Markdown or LaTeX, with special characters in users' names escaped."""

import re

from fedpipe.report.latex_text import latex_text
from fedpipe.report.table import Table

_NOT_IN_LABEL = re.compile(r"[^\w.:-]")
_SHRINK_TO_FIT = (
    r"\providecommand{\resizebox}[3]{#3}% with graphicx, a wide table shrinks to fit",
    r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
)
_LETTERS_IN_A_COLUMN = 64  # of a two-column paper. A wider table spans both
_MAX_SHRUNK = 20  # columns: more would be illegible, and may exceed the largest length of TeX


def markdown(table: Table) -> str:
    """Return the table as Markdown, with aligned columns so that it reads well in a terminal."""
    rows = table.text(_markdown_text, "**{}**".format)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows]
    paragraphs = [
        _markdown_text(table.caption),
        "\n".join(lines),
        *map(_markdown_text, table.footnotes),
    ]
    return "\n\n".join(paragraphs) + "\n"


def paragraph(text: str) -> str:
    """Return `text` as an escaped paragraph of Markdown."""
    return f"{_markdown_text(text)}\n"


def _markdown_text(text: str) -> str:
    # An underscore within a word is plain text already, and most keys have one.
    special = r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|(?<=^\d)\.(?= )"
    return re.sub(special, r"\\\g<0>", " ".join(text.split()))


def latex(table: Table) -> str:
    """Return the table as a LaTeX float, which needs the package booktabs."""
    cells = table.text(latex_text, r"\textbf{{\boldmath {}}}".format)
    header, *rows = (" & ".join(row) + r" \\" for row in cells)
    letters = sum(2 + max(map(len, column)) for column in zip(*table.text(), strict=True))
    kind = "table*" if letters > _LETTERS_IN_A_COLUMN else "table"
    lines = [rf"\begin{{{kind}}}", r"\centering", rf"\caption{{{latex_text(table.caption)}}}"]
    if table.reference:
        lines.append(rf"\label{{{_NOT_IN_LABEL.sub('-', table.reference)}}}")
    lines.append(r"\smallskip")
    tabular = [rf"\begin{{tabular}}{{l{'c' * len(table.columns)}}}", r"\toprule", header]
    tabular += [r"\midrule", *rows, r"\bottomrule", r"\end{tabular}%"]
    lines += [*_SHRINK_TO_FIT, *tabular, "}"] if len(table.columns) <= _MAX_SHRUNK else tabular
    # Not in the caption, which LaTeX first sets as one line, of a limited width.
    lines += [rf"\par\smallskip{{\footnotesize {latex_text(n)}\par}}" for n in table.footnotes]
    return "\n".join([*lines, rf"\end{{{kind}}}"]) + "\n"
