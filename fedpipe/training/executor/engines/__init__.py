"""Engines, which compute the gradients for the clients' local steps.

- base.py: the interface
- sequential.py: one client at a time (`--engine sequential`)
- vmap.py: many clients in one pass (`--engine stacked`); dense.py: and without vmap, for MLPs
- rows.py: gradients that are clipped row by row
- select.py: choosing the engine and the stack size; probe.py: the trial step that informs it
- cuda_graphs/: replaying local steps as CUDA graphs
"""
