"""Independent vector analysis."""

from dataclasses import KW_ONLY
from typing import Annotated

from seqfactor.core.catalogue import estimator
from seqfactor.core.parameters import Flag, NonNegative, one_of
from seqfactor.methods.separation.base import documented
from seqfactor.methods.separation.linear import LinearSeparator
from seqfactor.methods.separation.solver import Demixer
from seqfactor.methods.separation.starts import Laplace, align


@documented
@estimator
class AuxIVA(LinearSeparator):
    """Separate sources whose frequencies all grow loud and soft together.

    In each bin ``y = Q x``. With r the length of a source's whole spectrum in a frame, the filters
    minimise ``sum G(r) - 2 T sum log|det Q|`` from ``Q = I``, by auxiliary functions [1]_.

    Parameters
    ----------
    n_sources : int, optional
        One for each channel by default. For fewer, each bin is reduced by PCA first.
    source_model : {"laplace", "gauss"}, default="laplace"
        ``G = 2 r``, or a Gaussian whose variance changes with time, ``G = n_bins log r^2``.
    align : bool, default=True
        Afterwards, put right the bands that ended with their sources swapped, as `FDICA` would.
        This is our addition to the paper.
    update : {"ip", "iss"}, default="ip"
        Iterative projection; or source steering [2]_, which is quicker beyond 12 channels.
    {shared}

    Attributes
    ----------
    filters_, mixing_, shares_ : arrays
        As in `FDICA`.

    References
    ----------
    .. [1] Ono (2011), WASPAA.
    .. [2] Scheibler and Ono (2020), ICASSP.

    Examples
    --------
    >>> import seqfactor as sf
    >>> mixture, truth = sf.datasets.mixed_voices(random_state=0)
    >>> sources = sf.AuxIVA().fit_transform(mixture)
    >>> bool(abs(sources.sum(axis=1) - mixture[:, 0]).max() < 1e-8)
    True
    """

    _: KW_ONLY
    source_model: Annotated[str, one_of("laplace", "gauss")] = "laplace"
    align: Flag = True
    tol: NonNegative = 1e-5

    def _demix(self, demixer: Demixer) -> None:
        model = Laplace(demixer, jointly=True, gaussian=self.source_model == "gauss")
        self._iterate(model.step, demixer.data, self.n_sources_)
        if self.align:
            align(demixer, afresh=False)
