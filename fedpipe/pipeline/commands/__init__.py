"""The subcommands of `fedpipe` that work on a config: init, build, status and clean."""
