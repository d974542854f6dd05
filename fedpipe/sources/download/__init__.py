"""Downloading or finding a source's files, and recording their checksums."""
