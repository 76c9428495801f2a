"""Out-of-bag R² against the error on test rows."""
