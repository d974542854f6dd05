"""The clients' side of a round: batches, local steps and per-client state."""
