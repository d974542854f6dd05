"""The user's own Python files: which files a job ran, and whether they have changed since.

modules.py    finding and hashing the user's modules, and explaining their errors
recording.py  an import hook that hashes the user's files as they are imported
"""
