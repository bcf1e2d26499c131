"""Time CP, NMF and PCA on a GPU beside TensorLy on PyTorch, as `speed` does on the CPU.

    python benchmarks/gpu.py

Both sides get the same float64 tensor, already on the GPU.
"""

import problems
import speed
import tensorly as tl
import torch
from tensorly.decomposition import non_negative_parafac, non_negative_parafac_hals, parafac

import seqfactor as sf


def planted(shape, rank, cosine=0.0, nonnegative=False, missing=0.0):
    def make(rng):
        torch.manual_seed(int(rng.integers(2**31)))
        on = {"device": "cuda", "dtype": torch.float64}

        def draw(*size):
            return torch.rand(size, **on) ** 3 if nonnegative else torch.randn(size, **on)

        factors = [(1 - cosine) ** 0.5 * draw(n, rank) + cosine**0.5 * draw(n, 1) for n in shape]
        X = tl.cp_to_tensor((None, factors))
        X += 0.1 * X.square().mean().sqrt() * torch.randn(shape, **on)
        X = X.abs() if nonnegative else X
        return X.masked_fill(torch.rand(shape, **on) < missing, torch.nan)

    name = f"{'collinear' if cosine else 'easy'} {' x '.join(map(str, shape))}"
    return problems.Problem(name + f", {missing:.0%} missing" * bool(missing), rank, make)


def error_of(X, model):
    if hasattr(model, "error_"):
        return model.error_
    return float(((X - model).square().nansum() / X.square().nansum()).sqrt())


def tensorly(function, **settings):
    def prepare(X):
        masks = {"mask": (~X.isnan()).double()} if X.isnan().any() else {}
        X = X.nan_to_num()

        def fit(rank, budget, seed):
            model = function(X, rank, budget, "random", random_state=seed, **masks, **settings)
            torch.cuda.synchronize()
            return lambda: tl.cp_to_tensor(model)

        return fit

    return prepare


def randomized(solver):
    def prepare(X):
        def fit(rank, budget, seed):
            mean = X.mean(dim=0)
            U, s, Vt = solver(X - mean, rank, budget - 1, seed)
            torch.cuda.synchronize()
            return lambda: mean + U[:, :rank] * s[:rank] @ Vt[:rank]

        return fit

    return prepare


def tensorly_svd(X, rank, steps, seed):
    return tl.tenalg.svd_interface(X, "randomized_svd", rank, n_iter=steps, random_state=seed)


CONTESTS = {
    "CP": speed.Contest(
        3,
        lambda rank, seed: sf.CP(rank, n_init=1, random_state=seed),
        {
            "TensorLy": tensorly(parafac, tol=0),
            "TensorLy, line search": tensorly(parafac, tol=1e-300, linesearch=True),
        },
        [
            planted((300, 250, 200), 8),
            planted((300, 250, 200), 8, cosine=0.8),
            planted((1000, 800, 600), 10),
            planted((150, 120, 100, 90), 6, cosine=0.7),
            planted((500, 400, 300), 5, missing=0.6),
        ],
        error_of,
    ),
    "NMF": speed.Contest(
        3,
        lambda rank, seed: sf.NMF(rank, random_state=seed),
        {
            "TensorLy, multiplicative": tensorly(non_negative_parafac, tol=0),
            "TensorLy, HALS": tensorly(non_negative_parafac_hals, tol=0),
        },
        [
            planted((10000, 2000), 10, nonnegative=True),
            planted((50000, 10000), 20, nonnegative=True),
        ],
        error_of,
    ),
    "PCA": speed.Contest(
        3,
        lambda rank, seed: sf.PCA(rank, random_state=seed),
        {"TensorLy, randomized": randomized(tensorly_svd)},
        [planted((10000, 2000), 10), planted((50000, 10000), 20), planted((1000000, 200), 10)],
        error_of,
    ),
}

if __name__ == "__main__":
    tl.set_backend("pytorch")
    print(
        f"{torch.cuda.get_device_name()}; PyTorch {torch.__version__}; TensorLy {tl.__version__}."
    )
    for name, contest in CONTESTS.items():
        print(f"\n**{name}**\n")
        for line in speed.report(contest, 2027):
            print(line, flush=True)
