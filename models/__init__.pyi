from .estimators import BaggedSTARNet as BaggedSTARNet
from .estimators import BoostedSTARNet as BoostedSTARNet
from .estimators import STARNet as STARNet
from .estimators import load_model as load_model
from .inference.aipw import AverageEffect as AverageEffect
from .inference.overlap import OverlapError as OverlapError
from .training.run import DivergenceError as DivergenceError
