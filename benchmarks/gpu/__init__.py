"""`python -m benchmarks.gpu`: one command that checks training on a GPU, and times it.

- checks.py: the list of checks; cases.py: the rounds that are timed
- agreement.py, fallback.py, precision.py, processes.py, speed.py: the checks themselves
- runs.py, inputs.py, user_code.py, rank.py: the runs, data, models and ranks that they use
- supervisor.py: running each check in a worker process, with a time limit
- outcomes.py: how a check can end; table.py, machine.py: the report
"""
