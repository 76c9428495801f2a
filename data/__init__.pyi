from .dataset import Dataset as Dataset
from .errors import InputError as InputError
from .errors import StarnetError as StarnetError
