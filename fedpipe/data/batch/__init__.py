"""From row numbers to the tensors of a batch."""
