"""What the Snakefile, its rules and their scripts call.

build.py           One invocation of Snakemake: its plan, its lock, and the jobs that must run
invocation.py      The settings of that invocation
rule_functions.py  The rules' paths, and their input, resource and params functions
status_files.py    How Snakemake learns that an output is stale
script.py          Running a rule's job
handlers.py        `onstart`, `onsuccess` and `onerror`
backup.py          Keeping the files that Snakemake deletes before their jobs
partial_report.py  The report of a build that failed under --keep-going
listener.py        The events that `fedpipe build` shows on its console
"""
