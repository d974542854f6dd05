"""The server's side of a round: sample clients, aggregate their updates, take a step."""
