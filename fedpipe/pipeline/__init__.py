"""What each rule of the workflow does: a function from a planned job to its file."""
