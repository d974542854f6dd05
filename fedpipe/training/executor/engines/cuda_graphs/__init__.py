"""Running local steps as CUDA graphs.

- obstacles.py: finding operations that a graph cannot replay
- capture.py: capturing a graph, and recovering from a failed capture
- compare.py: checking a new graph against the eager step
- replay.py: keeping a graph for each shape of step, and replaying it
"""
