"""The release, apart from `__init__.py`, which names the types of every package."""

__version__ = "0.2.0"
