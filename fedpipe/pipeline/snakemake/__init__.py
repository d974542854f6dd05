"""What the Snakefile and its rules call.

build.py           One invocation of Snakemake: its plan, its lock, and the jobs that must run
rule_functions.py  The rules' input, resource and command functions
handlers.py        `onstart`, `onsuccess` and `onerror`
backup.py          Keeping the files that a failed build would lose
partial_report.py  The report of a build that failed under --keep-going
listener.py        The events that `fedpipe build` shows on its console
internals.py       Everything that relies on Snakemake's undocumented attributes
"""
