"""Naming a URL in files and messages without its password or token."""

import hashlib
import os
import re
from pathlib import Path


def url_key(url: str) -> str:
    """Return a short hash of a URL, so that its password or token is not in a shared folder."""
    return hashlib.sha256(os.fsencode(url)).hexdigest()[:16]


def without_secrets(text: Path | str) -> str:
    """Return `text` without the user name, password, query and fragment of the URL in it."""
    text = re.sub(r"(?<=://)[^/]*@", "", str(text))
    return re.sub(r"(\w\w:/[^?#]*)[?#].*", r"\1", text)


def public_name(location: str) -> str:
    """Return what may be stored of a location. It differs whenever the location does."""
    shown = without_secrets(location)
    return location if shown == location else f"{shown}#{url_key(location)}"
