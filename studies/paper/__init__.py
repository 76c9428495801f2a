"""The published experiments that `starnet reproduce` runs."""
