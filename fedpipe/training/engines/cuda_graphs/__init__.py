"""Capturing a local step as a CUDA graph, checking the graph, and replaying it."""
