"""The server's side of a round.

- round.py: `Server.run_round`, which runs the steps of a round in order
- schedule.py: which clients' updates arrive in each round, and when on the simulated clock
- aggregation.py: averaging the clients' updates
- evaluation.py: test and validation metrics of the server's model
- client_scores.py: each client's accuracy, with a model of its own if it has one
- setup_checks.py: refusals that need the model or the split
- models.py: the server's current and earlier models
- saved_state.py: the parts' states as a checkpoint's tensors
"""
