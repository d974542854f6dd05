"""Files that ship with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
# `workflow`, `config` and `profiles` are inside the package in a wheel, beside it in a checkout.
HOME = _PACKAGE if (_PACKAGE / "workflow").is_dir() else _PACKAGE.parent

SNAKEFILE = HOME / "workflow" / "Snakefile"
DEMO_CONFIG = HOME / "config" / "config.yaml"
