"""What a study tries, in which order, and when it stops."""
