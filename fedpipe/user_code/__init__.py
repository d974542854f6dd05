"""The user's own code: which files a job ran or read, and whether they have changed since.

modules.py       finding and hashing the user's modules, and explaining their errors
recording.py     an import hook that hashes the user's files as they are imported
opened_files.py  an audit hook that hashes the files that their code reads
bytecode.py      hashing a function as it is in memory
"""
