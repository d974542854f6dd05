"""What `fedpipe build` shows in place of Snakemake's output.

console.py   Follows a build from start to end, with the three below
capture.py   Redirects Snakemake's output to a log
progress.py  The progress line, with the time left
summary.py   Warnings, failures and the final tables
"""
