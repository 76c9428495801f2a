"""Average effects, overlap, heterogeneity and sensitivity."""
