import naive
import numpy as np
import pytest

import seqfactor as sf


def test_scores_agree_with_tlviz(rng):
    tlviz = pytest.importorskip("tlviz")
    X = naive.planted((9, 8, 7), 3, rng, 0.4)[0]
    model, other = sf.CP(3, random_state=0).fit(X), naive.planted((9, 8, 7), 3, rng)[1]
    pair = (model.weights_, model.factors_)
    expected = tlviz.model_evaluation.core_consistency(pair, X)
    assert sf.core_consistency(model, X) == pytest.approx(expected, abs=1e-8)
    assert sf.degeneracy_score(model) == pytest.approx(tlviz.factor_tools.degeneracy_score(pair))
    for weighted in (False, True):
        expected = tlviz.factor_tools.factor_match_score(pair, (np.ones(3), other), weighted)
        assert sf.factor_match_score(model, other, weighted) == pytest.approx(expected, abs=1e-8)


def test_match_ignores_order_scale_and_sign_and_a_dead_component_scores_zero(rng):
    factors = naive.planted((9, 8, 7), 3, rng)[1]
    moved = [factor[:, [2, 0, 1]] * rng.normal(size=3) for factor in factors]
    assert sf.factor_match_score(factors, moved) == pytest.approx(1)
    moved[1][:, 0] = 0
    assert sf.factor_match_score(factors, moved) == pytest.approx(2 / 3)
    assert sf.factor_match_score(moved, moved) == pytest.approx(2 / 3)
    assert sf.factor_match_score(factors, ([1, 1, 0], factors)) == pytest.approx(2 / 3)
    with pytest.raises(sf.InputError, match="differ in length"):
        sf.factor_match_score(factors, [factor[1:] for factor in factors])


def test_models_are_matched_by_label():
    X = sf.datasets.load_il2()
    turned = X.isel(cell=slice(None, None, -1)).T
    first, second = (sf.CP(2, nonnegative=True, random_state=0).fit(data) for data in (X, turned))
    assert sf.factor_match_score(first, second) > 0.999
    assert sf.core_consistency(first, turned.T) == pytest.approx(sf.core_consistency(first, X))


def test_core_consistency_of_exact_and_oversized_models(rng):
    X, factors = naive.planted((9, 8, 2), 2, rng)
    assert sf.core_consistency(factors, naive.with_gaps(X, 0.2, rng)) == pytest.approx(100)
    assert np.isnan(sf.core_consistency(naive.planted(X.shape, 3, rng)[1], X))
