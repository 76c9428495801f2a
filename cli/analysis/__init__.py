"""The commands that use what a search found."""

COMMANDS = ("report", "export", "predict", "evaluate", "policy", "correlate", "reproduce")
