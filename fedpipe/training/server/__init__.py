"""The server's side of a round.

- round.py: `Server.run_round`, which runs the steps of a round in order
- sampling.py: choosing the round's cohort of clients
- aggregation.py: averaging the clients' updates
- optimizers.py: the server's step along the average
- evaluation.py: test and validation metrics of the server's model
"""
