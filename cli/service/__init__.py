"""The commands that create, run and watch studies."""

COMMANDS = ("search", "worker", "status", "trials", "dashboard", "delete")
