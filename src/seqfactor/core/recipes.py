"""Published methods that are a few of our estimators in a row, or one with an option.

Each is an entry of the catalogue, whose example runs with the tests.
"""

_START = """

Examples
--------
>>> import seqfactor as sf
>>> from sklearn.pipeline import make_pipeline
"""
_TABLE = _START + ">>> X = sf.datasets.load_macro().pipe(lambda table: table / table.std())\n"
_TENSOR = _START + ">>> X = sf.datasets.planted_tensor((40, 6, 5), 2, random_state=0)[0]\n"
_ICA = ">>> from sklearn.decomposition import FastICA\n"

RECIPES = {
    "MA-PCA": f"""PCA of a moving average, which ranks components by their slow variance.

The filter divides the variance of white noise by the window. Keep that well below the shortest
period of interest. The smoothed rows are not independent, so the usual control limits do not hold
(De Ketelaere, Hubert and Schmitt 2015).{_TABLE}\
>>> model = make_pipeline(sf.MovingAverage(20), sf.PCA(2))
>>> model.fit_transform(X).shape
(203, 2)
""",
    "EWMA-PCA": f"""PCA of an exponential moving average, which needs no window of past rows.

``alpha = 2 / (w + 1)`` lowers noise as much as MA-PCA with a window of w (Jeyanthi et al. 2021).
It is the data that are smoothed, and not their covariance.{_TABLE}\
>>> model = make_pipeline(sf.ExponentialMovingAverage(2 / 21), sf.PCA(2))
>>> model.fit_transform(X).shape
(203, 2)
""",
    "MAICA": f"""ICA of the channels beside their moving averages, for more sources than channels.

The sources must differ in their spectra, and come out filtered (Rejer and Górski 2019). Use odd
windows, and distrust the ends. The windows are our choice.{_TABLE}{_ICA}\
>>> from sklearn.pipeline import make_union
>>> copies = make_union(*(sf.MovingAverage(w, center=True) for w in (1, 5, 15, 45)))
>>> model = make_pipeline(copies, FastICA(4, random_state=0))
>>> model.fit_transform(X[["unemp", "infl"]]).shape
(203, 4)
""",
    "MA-CP": f"""CP of a tensor that is smoothed along time by a moving average.

To forecast, average the last rows of the time factor instead (Wang et al. 2018).{_TENSOR}\
>>> model = make_pipeline(sf.MovingAverage(3), sf.CP(2, random_state=0))
>>> model.fit_transform(X).shape
(40, 2)
>>> plain = sf.CP(2, random_state=0)
>>> plain.inverse_transform(sf.MovingAverage(3).fit_transform(plain.fit_transform(X))[-1:]).shape
(1, 6, 5)
""",
    "EWMA-CP": f"""CP of a tensor that is smoothed along time by an exponential moving average.

Heavy smoothing makes the time factors alike, and the fit slow. To forecast, smooth the time factor
instead; that forecast is the same at every horizon (Wang et al. 2018).{_TENSOR}\
>>> average = sf.ExponentialMovingAverage(0.3)
>>> model = make_pipeline(average, sf.CP(2, random_state=0))
>>> model.fit_transform(X).shape
(40, 2)
>>> plain = sf.CP(2, random_state=0)
>>> plain.inverse_transform(average.fit_transform(plain.fit_transform(X))[-1:]).shape
(1, 6, 5)
""",
    "Dynamic PCA": f"""PCA of the rows beside their lags.

The leading components are filters of all series, and those of no variance are difference equations
that the data obey (Ku, Storer and Georgakis 1995). Start with a window of 2 or 3. To monitor a
process, end with ``DWPCA(k, n_lags=0, weighting=False)`` in place of the scaler and PCA.{_TABLE}\
>>> from sklearn.preprocessing import StandardScaler
>>> model = make_pipeline(sf.DelayEmbedding(2, flatten=True), StandardScaler(), sf.PCA(3))
>>> model.fit_transform(X).shape
(202, 3)
""",
    "Dynamic Component Analysis": f"""The slowest combinations of a few principal components.

PCA steadies tICA when the series are many and the rows few, and loses any slow mode of small
variance (Mori and Saito 2015). tICA whitens by itself. This is neither dynamical components
analysis nor detrended correspondence analysis.{_TABLE}\
>>> model = make_pipeline(sf.PCA(5), sf.TICA(2, lag=1))
>>> model.fit_transform(X).shape
(203, 2)
""",
    "Multi-lag SVD with ICA": f"""Separate motifs in space and time, from a delay embedding.

Reshape a column of the mixing matrix, in the embedding's coordinates, to (window, series) to see
its motif. An oscillation takes two components. Rows overlap, so validate on blocks that lie a
window apart (after Ahamed, Costa and Stephens 2021).{_TABLE}{_ICA}\
>>> model = make_pipeline(sf.DelayEmbedding(12, flatten=True), sf.PCA(4), FastICA(random_state=0))
>>> model.fit_transform(X[["infl"]]).shape
(192, 4)
""",
    "STFT-CP": f"""Non-negative CP of a spectrogram: each part's time course, spectrum and gains.

Magnitudes cannot be inverted, so a component is heard by masking the complex spectra with its
share of the model. Magnitudes add only where sources seldom overlap in both time and
frequency. `seqfactor analyze --spectrogram` runs the first half.{_START}\
>>> import numpy as np
>>> t = np.arange(4000)[:, None]
>>> tones = np.sin([0.4, 1.5] * t) * np.exp(-(((t - [1500, 2500]) / 600) ** 2))
>>> X = tones @ [[1, 0.2], [0.4, 0.7]]
>>> cp = sf.CP(2, nonnegative=True, random_state=0)
>>> make_pipeline(sf.STFT(256, output="magnitude"), cp).fit_transform(X).shape
(66, 2)
>>> parts = np.einsum("r,tr,fr,cr->rtfc", cp.weights_, *cp.factors_) + 1e-12
>>> stft = sf.STFT(256)
>>> first = stft.inverse_transform(stft.fit_transform(X) * parts[0] / parts.sum(axis=0))
>>> np.allclose(first[:, 0], tones[:, 0], atol=0.01)
True
""",
    "DWPLS": f"""Dynamic weighted PLS: DiPLS with smooth weights on many lags.{_TABLE}\
>>> model = sf.DiPLS(n_lags=12, lag_basis="polynomial")
>>> model.fit(X.drop(columns="unemp"), X["unemp"]).lag_weights_.shape
(2, 13)
""",
    "DWCCA": f"""Dynamic weighted CCA: DiCCA with smooth weights on many lags.{_TABLE}\
>>> sf.DiCCA(n_lags=12, lag_basis="polynomial").fit(X.diff()).lag_weights_.shape
(2, 12)
""",
    "VARMA-ICA": f"""ARICA with a moving average of the shocks.{_TABLE}\
>>> sf.ARICA(2, n_lags=1, n_shocks=1, random_state=0).fit(X.diff()).impulse_response(8).shape
(8, 12, 2)
""",
    "GTS-PCA": f"""Generalised time series PCA: TSPCA for data whose mean drifts.{_TABLE}\
>>> sf.TSPCA(window=41).fit_transform(X).shape
(203, 12)
""",
}
__test__ = RECIPES
