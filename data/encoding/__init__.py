"""From the cells of a table to numbers: labels, notations and features."""
