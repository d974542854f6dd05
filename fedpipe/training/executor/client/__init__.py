"""The clients' side of a round.

- cohort.py: dividing clients into stacks, and running this rank's; threads.py: several at once
- uplink.py: one stack's turn, and the way of its updates through the slots
- round_view.py: the `Round` that a client's hooks get
- own_loop.py, own_module.py: the `Client` of `train_client`, and its module
- stack.py, step.py: the hooks' `Stack` and `Step`
- local_steps.py: the local steps of one stack; local_update.py: from a gradient to the next model
- own_steps.py: the steps of `step_gradient`; server_stack.py: those on the server's rows
- trials.py: trying a user's step hooks without keeping the step; setup.py: building the trainers
- state.py: all that clients keep between rounds; table.py: where one rank keeps their vectors
"""
