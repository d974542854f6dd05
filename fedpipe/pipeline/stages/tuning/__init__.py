"""The stages for runs whose settings depend on earlier results.

How many such runs there are is known from the config, so all jobs are planned before any starts.
A job learns only when it runs which settings it is to train.

halving.py  The rule of successive halving, and the ladder of `lr: auto`
search.py   The stage that applies it to one cell of a table, on the first seed
choice.py   The stage that trains a finalist on one seed, or a run with `tuned_from`
sources.py  For `tuned_from`: which cell a run takes its values from, and which values
"""
