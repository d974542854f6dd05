"""One command that shows what works on a GPU, and how fast: `python -m benchmarks.gpu`."""
