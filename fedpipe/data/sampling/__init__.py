"""Which rows go into which batch. Everything here works on row numbers."""
