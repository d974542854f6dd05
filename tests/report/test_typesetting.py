"""Users' names in LaTeX and in figures."""

import io
import shutil
from dataclasses import replace

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.figure import Figure

from fedpipe.report.fonts import fonts_for
from fedpipe.report.further_tables import in_metrics
from fedpipe.report.latex_text import _MATHS, latex_text
from fedpipe.report.markup import latex
from fedpipe.report.metrics import BY_NAME
from fedpipe.report.table import tabulate
from tests.commands import run
from tests.report.fake import fake_run


def pdflatex(folder, body, packages="booktabs"):
    """Compile a paper, and return what pdflatex said."""
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    preamble = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
    (folder / "paper.tex").write_text(preamble + body + r"\end{document}", encoding="utf-8")
    return run(["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"], folder)


@pytest.mark.slow
def test_the_tables_compile_with_special_characters_in_names(tmp_path):
    name = r"[a_b] 5% & #1 {$x^~} \end <|> α=0.5 é ≤ → ℓ ∞ ₂ ϵ Α ⁻¹ ℝ ✓ × µ °"
    runs = [fake_run(0.5, 0.5, algorithm=name, lr=lr, seed=n) for lr in (1, 2) for n in (0, 1)]
    runs.append(fake_run(0.5, algorithm="*b", heterogeneity=0))
    for one in runs:
        one.rounds[-1].update(dict.fromkeys(BY_NAME, 0.5))
    table = tabulate(name, runs)
    tables = [table, *in_metrics(table, BY_NAME.values())]
    said = pdflatex(tmp_path, "\\clearpage\n".join(map(latex, tables)))
    assert f"({len(tables)} pages" in said


@pytest.mark.slow
@pytest.mark.parametrize("packages, fits", [("booktabs", False), ("booktabs,graphicx", True)])
def test_a_wide_table_fits_the_page_and_can_be_cited(tmp_path, packages, fits):
    table = tabulate("data", [fake_run(0.5, heterogeneity=n / 10) for n in range(8)])
    body = latex(replace(table, reference="tab:données 5%:test_accuracy"))
    for _ in range(2):  # the second pass resolves the reference
        said = pdflatex(tmp_path, body + r"\ref{tab:données-5-:test_accuracy}", packages)
    assert "undefined" not in said and ("Overfull" not in said) == fits


@pytest.mark.slow
def test_every_symbol_that_is_given_a_command_compiles(tmp_path):
    assert latex_text("ℓ₂ ≤ ϵ") == r"$\ell$$_{2}$ $\leq$ $\epsilon$"
    assert latex_text("x\u0304 θ\u0302 e\u0301") == r"$\bar{x}$ $\hat{\theta}$ é"
    blocks = (
        (0x300, 0x370),
        (0x391, 0x3A2),
        (0x3A3, 0x3AA),
        (0x3B1, 0x3CA),
        (0x2080, 0x208F),
        (0x2190, 0x2300),
    )
    symbols = [*_MATHS, *(chr(code) for block in blocks for code in range(*block))]
    assert "Output written" in pdflatex(tmp_path, latex_text(" ".join(symbols)))


def save_font(path, letter):
    """Save a font whose one letter is a filled square."""
    pen, builder = TTGlyphPen(None), FontBuilder(1000)
    pen.moveTo((0, 0))
    for corner in (0, 1000), (1000, 1000), (1000, 0):
        pen.lineTo(corner)
    pen.closePath()
    builder.setupGlyphOrder([".notdef", "square"])
    builder.setupCharacterMap({ord(letter): "square"})
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "square": pen.glyph()})
    builder.setupHorizontalMetrics(dict.fromkeys([".notdef", "square"], (1000, 0)))
    builder.setupHorizontalHeader(ascent=1000)
    builder.setupNameTable({"familyName": "Squares", "styleName": "Regular", "psName": "Squares"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)


def test_a_letter_is_drawn_in_a_font_that_has_it_or_else_is_warned_of(
    tmp_path, monkeypatch, caplog
):
    save_font(tmp_path / "squares.ttf", "猫")
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [str(tmp_path / "squares.ttf")])
    monkeypatch.setattr(font_manager.fontManager, "ttflist", [*font_manager.fontManager.ttflist])

    def black_pixels(letter):
        figure, pixels = Figure(figsize=(3, 3), dpi=72), io.BytesIO()
        figure.text(0.1, 0.3, letter, fontsize=100)
        with fonts_for(figure):
            figure.savefig(pixels, format="raw")
        return pixels.getvalue()[::4].count(0)

    assert black_pixels("猫") == pytest.approx(100 * 100, rel=0.03) and not caplog.text
    assert black_pixels("犬") < 9000 and "No installed font has 犬" in caplog.text
