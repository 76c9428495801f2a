"""The `starnet` command: argument parsing and printing."""
