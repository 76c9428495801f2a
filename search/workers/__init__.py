"""Claiming and training trials, in this process or in others."""
