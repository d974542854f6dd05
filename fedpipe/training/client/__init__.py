"""The clients' side of a round.

- cohort.py: training this rank's part of the cohort, one stack of clients after another
- local_steps.py: the local SGD steps of one stack
- state.py: per-client vectors that outlast a round, such as SCAFFOLD's control variates
- threads.py: training several stacks in parallel on a CPU
"""
