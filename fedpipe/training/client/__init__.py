"""The clients' side of a round.

- cohort.py: training this rank's part of the cohort, one stack of clients after another
- reports.py: the terms that a stack adds to the round's sums
- stack.py: a stack's models, as its hooks see them; step.py: one batch, as the step hooks see it
- local_steps.py: the local steps of one stack; local_update.py: from a gradient to the next model
- state.py: per-client vectors that outlast a round, such as SCAFFOLD's control variates;
  table.py: where one rank keeps them
- trials.py: trying a user's step hooks without keeping the step
- journal.py: what the hooks log and count in a round
- threads.py: training several stacks in parallel on a CPU; setup.py: building their trainers
"""
