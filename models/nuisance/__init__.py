"""Cross-fitted models of the treatment and the outcome, fitted once for a study."""
