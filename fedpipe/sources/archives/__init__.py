"""Reads files inside folders, zips, tars and compressed files, without extracting them.

- members.py: lists and opens the files.
- decompression.py: turns damaged data into a clear error, and limits decompressed sizes.
- memory.py: the cap on memory under which libraries read a file.
- signatures.py: names the binary format of a file that a reader cannot use.
"""
