from .core.catalogue import catalogue as catalogue
from .core.driver import ConvergenceWarning as ConvergenceWarning
from .core.errors import InputError as InputError
from .core.errors import SeqfactorWarning as SeqfactorWarning
from .methods.lowrank.cp import CP as CP
from .methods.lowrank.nmf import NMF as NMF
from .methods.lowrank.pca import PCA as PCA

__version__: str
