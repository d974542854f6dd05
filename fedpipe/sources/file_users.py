"""The key `user_from`: names each file's user after the file, or after its folder."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path
from unicodedata import normalize

from fedpipe.errors import FedpipeError
from fedpipe.sources.archives.members import Member, unpacked
from fedpipe.sources.parts import PART_WORDS

log = logging.getLogger(__name__)


def _part_name(words: str) -> str:
    return f"(?i:({words})([ _.-]?(data|set))?)"


_ONLY_A_PART = re.compile(_part_name("|".join(PART_WORDS.values())))
_AT_AN_END = {
    part: re.compile(rf"^{name}([ _.-]+|(?=[\dA-Z]))|([ _.-]+|(?<=[a-z\d])(?=[A-Z])){name}$")
    for part, name in zip(PART_WORDS, map(_part_name, PART_WORDS.values()), strict=True)
}
_SHARD = re.compile(r"-\d{5}-of-\d{5}$")


def users_of(files: Iterable[tuple[str, Member]], source: str | None) -> dict[str, str]:
    """Return the user of each (part, file), by the file's label. `source` is `user_from`."""
    if not source:
        return {}
    parts = {member: part for part, member in files}
    folders = {member: _without_part(_folders(member), part) for member, part in parts.items()}
    names = folders
    if source == "file":
        names = {m: _without_part([_stem(m.name)], part) for m, part in parts.items()}
    elif len(set(folders.values())) > 1:
        # A name that all have in common, as in north/data and south/data, names no user.
        while len({chain[-1:] for chain in names.values()}) == 1:
            names = {member: chain[:-1] for member, chain in names.items()}

    other = "folder" if source == "file" else "file"
    users: dict[str, str] = {}
    first_of: dict[tuple[str, str], Member] = {}
    merged = None
    for member, part in parts.items():
        if not names[member]:
            raise FedpipeError(
                f"the {source} of {member.label} names no user. Try `user_from: {other}`."
            )
        user = users[member.label] = normalize("NFC", names[member][-1])
        if folders[first := first_of.setdefault((part, user), member)] != folders[member]:
            merged = merged or f"{first.label} and {member.label} are both the user {user!r}."
    if merged:
        log.warning(f"{merged} If they are not, rename one, or try `user_from: {other}`.")
    elif len(set(users.values())) == 1:
        log.warning(f"`user_from: {source}` finds only the user {user!r}. Check it and `source`.")
    return users


def _folders(member: Member) -> list[str]:
    """Return the folders around a file, outermost first. An archive counts as one."""
    if member.archive is None:
        return list(Path(member.label).absolute().parts[:-1])
    *around, archive = member.archive.absolute().parts
    return [*around, _stem(archive), *member.name.split("/")[:-1]]


def _stem(name: str) -> str:
    return _SHARD.sub("", Path(unpacked(name)).stem)


def _without_part(names: list[str], part: str) -> tuple[str, ...]:
    """Only a file's own part is cut from a name, so that a pooled val_verde.csv keeps all of it."""
    kept = (name for name in names if not _ONLY_A_PART.fullmatch(name))
    return tuple(_AT_AN_END[part].sub("", name) if part in _AT_AN_END else name for name in kept)
