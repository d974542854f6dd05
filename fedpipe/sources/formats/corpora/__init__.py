"""Formats for text corpora, with one example in each line or file.

- labelled.py: `class_files`, `class_folders` and `label_lines`.
- language_model.py: `stream` and `lines`.
- parallel.py, trees.py, dialogues.py: the formats of the same names.
- examples.py: the helpers that these formats share.
"""
