"""The questions about decisions that a fitted search and a stored study both answer."""

from ..inference.analysis import Analysis
from ..predictor import Predictor


class Decisions(Predictor, Analysis):
    pass
