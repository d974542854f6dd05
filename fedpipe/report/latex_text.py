"""Users' text as LaTeX that pdflatex can set, without further packages."""

import re
import unicodedata
from functools import cache

from matplotlib.mathtext import get_unicode_index

# LaTeX's own commands for maths. matplotlib knows the character of each.
_COMMANDS = """
    alpha beta gamma delta epsilon varepsilon zeta eta theta vartheta iota kappa lambda mu nu xi pi
    varpi rho varrho sigma varsigma tau upsilon phi varphi chi psi omega Gamma Delta Theta Lambda Xi
    Pi Sigma Upsilon Phi Psi Omega leq geq ll gg neq equiv approx sim simeq cong propto prec succ
    preceq succeq in ni subset supset subseteq supseteq perp mid parallel pm mp times div cdot ast
    star circ bullet cap cup vee wedge setminus oplus ominus otimes odot dagger ddagger leftarrow
    rightarrow uparrow downarrow leftrightarrow Leftarrow Rightarrow Uparrow Downarrow
    Leftrightarrow mapsto nearrow searrow longrightarrow infty ell nabla partial emptyset forall
    exists neg top angle prime aleph sum prod int langle rangle lfloor rfloor lceil rceil cdots
"""
_MATHS = {chr(get_unicode_index(f"\\{name}")): f"\\{name}" for name in _COMMANDS.split()} | {
    **{"ε": r"\varepsilon", "ϵ": r"\epsilon", "φ": r"\varphi", "ϕ": r"\phi", "µ": r"\mu"},
    **{"−": "-", "√": r"\surd", "∉": r"\notin", "‖": r"\|", "∆": r"\Delta", "·": r"\cdot"},
    # Greek letters that have no command, as they look like Latin ones.
    **{g: rf"\mathrm{{{a}}}" for g, a in zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)},
}
_TEXT = (
    {letter: f"\\{letter}" for letter in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
    | {"†": r"$^\dagger$", "–": "--", "\n": " ", "\r": " "}
    | {"*": "{*}"}  # at the start of a row, it would belong to the line break before it
)
_ACCENTS = {"\u0302": "hat", "\u0303": "tilde", "\u0304": "bar", "\u0305": "bar", "\u0307": "dot"}
_SHIFTS = {"<super>": "^", "<sub>": "_"}


def latex_text(text: str) -> str:
    letters = re.findall(f".[{''.join(_ACCENTS)}]?", unicodedata.normalize("NFC", text), re.DOTALL)
    return "".join(_accented(*one) if one[1:] else _character(one) for one in letters)


def _accented(letter: str, mark: str) -> str:
    if letter in _MATHS or (letter.isascii() and letter.isalnum()):
        return f"$\\{_ACCENTS[mark]}{{{_MATHS.get(letter, letter)}}}$"
    return _character(letter) + _character(mark)


@cache
def _character(letter: str) -> str:
    if letter.isascii() or letter in _TEXT:
        return _TEXT.get(letter, letter)
    if letter in _MATHS:
        return f"${_MATHS[letter]}$"
    plain = unicodedata.normalize("NFKC", letter)
    shift = _SHIFTS.get(unicodedata.decomposition(letter).partition(" ")[0])
    if shift and (plain in _MATHS or plain.isascii()):
        return f"${shift}{{{_MATHS.get(plain, plain)}}}$"
    if plain != letter and all(one.isascii() or one in _MATHS for one in plain):  # such as ℝ
        return latex_text(plain)
    is_symbol = unicodedata.category(letter).startswith("S") or "\u0300" <= letter < "\u0370"
    if is_symbol and letter > "\xff" and letter not in "€™":
        # Only XeLaTeX and LuaLaTeX define this command, and pdflatex would stop at the symbol.
        return rf"\ifdefined\Umathchar {letter}\else U+{ord(letter):04X}\fi{{}}"
    return letter
