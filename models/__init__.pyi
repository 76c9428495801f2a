from .boosting import BoostedSTARNet as BoostedSTARNet
from .doubly_robust import AverageEffect as AverageEffect
from .estimators import BaggedSTARNet as BaggedSTARNet
from .estimators import STARNet as STARNet
from .model_file import load_model as load_model
from .overlap import OverlapError as OverlapError
from .training import DivergenceError as DivergenceError
