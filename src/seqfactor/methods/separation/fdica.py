"""Independent component analysis in each frequency bin."""

from dataclasses import KW_ONLY

from seqfactor.core.catalogue import estimator
from seqfactor.core.parameters import Flag
from seqfactor.methods.separation.base import documented
from seqfactor.methods.separation.linear import LinearSeparator
from seqfactor.methods.separation.solver import Demixer
from seqfactor.methods.separation.starts import Laplace, align


@documented
@estimator
class FDICA(LinearSeparator):
    """Separate sources in each frequency bin alone, then line the bins up.

    In each bin ``y = Q x``, and Q minimises ``sum 2|y| - 2 T log|det Q|`` [1]_. That leaves the
    sources in any order, so the bins are matched by the envelopes of their outputs [2]_: first to
    the mean of all bins, then to that of their neighbours. Sources with the same envelope, such as
    steady noises, cannot be lined up.

    Parameters
    ----------
    n_sources : int, optional
        One for each channel by default. For fewer, each bin is reduced by PCA first.
    align : bool, default=True
        Whether to line the bins up.
    update : {"ip", "iss"}, default="ip"
        Iterative projection; or source steering, which is quicker beyond 12 channels.
    {shared}

    Attributes
    ----------
    filters_ : complex array of shape (n_bins, n_sources, n_channels)
        They take a frame of the STFT to that of the sources.
    mixing_ : complex array of shape (n_bins, n_channels, n_sources)
        Each source's path to the channels, up to a factor.
    shares_ : array of shape (n_sources,)
        Each source's share of the power.

    References
    ----------
    .. [1] Ono and Miyabe (2010), LVA/ICA.
    .. [2] Murata, Ikeda and Ziehe (2001), Neurocomputing 41.

    Examples
    --------
    >>> import seqfactor as sf
    >>> mixture, truth = sf.datasets.mixed_voices(random_state=0)
    >>> sf.FDICA().fit_transform(mixture).shape
    (16000, 2)
    """

    _: KW_ONLY
    align: Flag = True

    def _demix(self, demixer: Demixer) -> None:
        self._iterate(Laplace(demixer, jointly=False).step, demixer.data, self.n_sources_)
        if self.align:
            align(demixer, afresh=True)
