"""Evaluation on new rows, and rules for whom to treat."""
