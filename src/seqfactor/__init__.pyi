from .core.catalogue import catalogue as catalogue
from .core.driver import ConvergenceWarning as ConvergenceWarning
from .core.errors import InputError as InputError
from .core.errors import SeqfactorWarning as SeqfactorWarning
from .methods.lowrank.cp import CP as CP
from .methods.lowrank.nmf import NMF as NMF
from .methods.lowrank.pca import PCA as PCA
from .methods.lowrank.penalties import Autoregressive as Autoregressive
from .methods.lowrank.penalties import Graph as Graph
from .methods.lowrank.penalties import Smooth as Smooth
from .methods.lowrank.penalties import Sparse as Sparse
from .methods.lowrank.penalties import SpatialAutoregressive as SpatialAutoregressive
from .methods.lowrank.penalties import Unimodal as Unimodal

__version__: str
from . import datasets as datasets
from .diagnostics.oscillation.table import oscillation_test as oscillation_test
from .diagnostics.rank import select_rank as select_rank
from .diagnostics.scores import core_consistency as core_consistency
from .diagnostics.scores import degeneracy_score as degeneracy_score
from .diagnostics.scores import factor_match_score as factor_match_score
from .io.models import load as load
from .io.models import save as save
from .io.reading import read as read
from .report.panels import plot as plot
from .workflows.analysis import analyze as analyze
