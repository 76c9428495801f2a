"""Fitted models, each behind the interface in `fitted.py`."""
