from .estimators import BaggedSTARNet as BaggedSTARNet
from .estimators import STARNet as STARNet
from .model_file import load_model as load_model
