"""Bags and batches, the recipes and the two trainers."""
