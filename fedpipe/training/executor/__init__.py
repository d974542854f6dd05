"""What runs a method's round on any number of ranks. It names no method and no task.

- server.py: `Server`, which holds the model and starts each round; round.py: its `Round`
- channel.py: the way of all that leaves a client; aggregation.py: summing or gathering it;
  guards.py: refusing ways around it; poisoning.py: attacks on data; journal.py: logs and bytes
- client/: the clients' side; engines/: their gradients, and CUDA graphs; distributed/: the ranks
- chain.py: a run's parts, in order; user_errors.py: placing a mistake in the user's file
- schedule.py: who trains when; population.py: who is who; batches.py, long_texts.py: their rows
- objective.py: a task's loss; evaluation.py, client_scores.py, scoring.py: its metrics
- layout.py: a module as flat vectors; server_models.py, saved_state.py: what a checkpoint holds
- device.py, tf32.py, signals.py: the state of torch and of the process
"""
