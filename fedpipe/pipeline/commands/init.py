"""`fedpipe init`: the files that a new project starts from."""

import shutil
from pathlib import Path

from fedpipe.errors import FedpipeError, unknown_name
from fedpipe.paths import HOME
from fedpipe.store.atomic import atomic_path

CONFIG = "config.yaml"


def write_starter(place: Path, profile: str | None, ready: str | None = None) -> list[Path]:
    """Copy a ready config to a folder or to a name of its own, and any profile beside it."""
    config = place if place.suffix in (".yaml", ".yml") else place / CONFIG
    shipped = {path.stem: path for path in sorted((HOME / "config").glob("*.yaml"))}
    if (name := (ready or "starter").lower().removesuffix(".yaml")) not in shipped:
        raise unknown_name("ready config", ready, shipped)
    originals = {config: shipped[name]}
    if profile:
        files = sorted((HOME / "profiles" / profile).iterdir())
        originals |= {config.parent / file.relative_to(HOME): file for file in files}
    new = [path for path in originals if not path.exists()]
    if not new or (ready and config not in new):
        raise FedpipeError(f"{config} exists already. Edit it, or give another folder or name.")
    for path in new:
        with atomic_path(path) as temporary:
            shutil.copy(originals[path], temporary)
            if path == config:  # editors find the schema by a path from the config's folder
                text, line = temporary.read_text(encoding="utf-8"), "$schema={}/workflow".format
                temporary.write_text(text.replace(line(".."), line(HOME)), encoding="utf-8")
    return new
