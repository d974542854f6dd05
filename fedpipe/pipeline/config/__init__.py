"""Reading and checking a config.

file.py            YAML or JSON, to a mapping
check.py           The whole mapping, to a `Config`
datasets.py        Its `datasets`
experiments.py     Its `experiments`, with their sweeps expanded
run_checks.py      What its splits, datasets and report rule out for its runs
routes.py          Which stages a dataset passes through
"""
