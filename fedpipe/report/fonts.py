"""Finds installed fonts for the letters of users' names that matplotlib's own font lacks."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from matplotlib import font_manager, rcParams
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

log = logging.getLogger(__name__)


@contextmanager
def fonts_for(figure: Figure) -> Iterator[None]:
    """Let the figure's texts fall back on fonts that have their letters, or warn once."""
    texts = figure.findobj(Text)
    letters = {letter for text in texts for letter in text.get_text() if letter.isprintable()}
    default = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    if lacking := frozenset(one for one in letters if not default.get_char_index(ord(one))):
        families = [*rcParams["font.family"], *_families_with(lacking)]
        for text in texts:
            text.set_fontfamily(families)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # one for each letter
        yield


@cache
def _families_with(letters: frozenset[str]) -> list[str]:
    lacking, families = set(letters), []
    # Not matplotlib's own list, which it caches and so lacks a font that was installed since.
    for path in sorted(font_manager.findSystemFonts(), key=_preference):
        with suppress(OSError, RuntimeError, NotImplementedError):  # unreadable, or a bitmap font
            font = FT2Font(path)
            if found := {letter for letter in lacking if font.get_char_index(ord(letter))}:
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                if not (lacking := lacking - found):
                    return families
    log.warning(
        f"No installed font has {''.join(sorted(lacking)[:10])}, so the figures show boxes. "
        "Install one, such as Debian's fonts-noto-cjk, delete the report's folder and build again."
    )
    return families


def _preference(path: str) -> tuple[bool, bool, str]:
    return "bold" in path.lower(), "serif" in path.lower(), path
