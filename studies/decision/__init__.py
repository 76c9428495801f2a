"""The page on an evaluation, and the decision in a sentence."""
