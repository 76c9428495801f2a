"""The commands that create, run and watch studies."""

COMMANDS = ("search", "worker", "enqueue", "status", "trials", "dashboard", "delete")
