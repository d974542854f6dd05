"""The user's own Python files: which of them a job ran, and whether they have changed since."""
