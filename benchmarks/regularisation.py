"""Rules for lambda, deblurring and outliers, all on simulated data.

python benchmarks/regularisation.py [rules] [law] [deblurring] [outliers]
"""

import sys
import warnings

import numpy as np
from scipy import fft
from scipy.sparse.linalg import lsqr
from threadpoolctl import threadpool_limits
from timing import duration, print_table, race

import mobydic
from mobydic.regularisation.inverse.methods import ObservedSystem, TikhonovSpec
from mobydic.regularisation.inverse.problems import blurred_scene, phillips, shaw
from mobydic.regularisation.inverse.reductions import Decomposed, Decomposition
from mobydic.regularisation.inverse.regulariser import Regulariser
from mobydic.regularisation.inverse.system import System
from mobydic.selection.select import BY_ROOT, CRITERIA

DRAWS = 100
ROWS = [(rule, 1) for rule in CRITERIA] + [
    (rule, 1.07) for rule in BY_ROOT
]  # stated over true noise
FAILURE = 10  # times the best lambda's error


def rms(values):
    return np.sqrt(np.mean(values**2))


class Family:
    """One matrix and penalty, decomposed once for any number of draws."""

    def __init__(self, A, L):
        self.A, self.regulariser = A, Regulariser.of(L, None, A.shape[1])
        self.decomposition = Decomposition(A, self.regulariser)

    def reduced(self, b):
        return Decomposed(self.decomposition, b.reshape(len(b), -1))

    def root(self, rule, b, noise):
        """Return the choice, or None without one."""
        system = System(self.A, b.reshape(len(b), -1), self.regulariser)
        spec = TikhonovSpec(rule, np.array([noise**2]))
        try:
            return ObservedSystem(system, spec, self.reduced(b), Decomposed.of).select()
        except mobydic.NoRootError:
            return None

    def errors(self, b, x, lam):
        reduced = self.reduced(b)
        return np.linalg.norm(reduced.lift(reduced.path.at(lam).weights) - x[:, None], axis=0)


def rule_column(problem, L, evaluations):
    A, x = problem(512)
    noise, family = 0.1 * rms(A @ x), Family(A, L)
    B, fresh = (A @ x)[:, None] + noise * np.random.default_rng(0).normal(size=(2, 512, DRAWS))
    best = np.min([family.errors(B, x, lam) for lam in np.logspace(-8, 6, 281)], axis=0)
    for rule, margin in ROWS:
        if rule in BY_ROOT:  # draw by draw, since one without a root is an error
            choices = [family.root(rule, b, margin * noise) for b in B.T]
            errors = [
                family.errors(b, x, choice.lam[0])[0] if choice else np.inf
                for b, choice in zip(B.T, choices, strict=True)
            ]
            evaluations[rule] += [
                c.evaluations for c in choices if c and not c.caveats and margin == 1
            ]
            rootless = sum(not choice or bool(choice.caveats) for choice in choices)
        else:
            found = mobydic.tikhonov(A, B, L=L, lam=rule, noise=noise, test=(A, fresh))
            errors, rootless = np.linalg.norm(found.x - x[:, None], axis=0), 0
        ratios = errors / best
        failed = f"{np.sum(ratios > FAILURE)}" + f", {rootless} rootless" * bool(rootless)
        yield f"{np.median(ratios):.2f} ({failed})"


def rules():
    evaluations = {rule: [] for rule in BY_ROOT}
    cases = [(problem, L) for problem in (shaw, phillips) for L in (None, 1)]
    columns = [list(rule_column(*case, evaluations)) for case in cases]
    names = [f'`"{rule}"`' + ", noise stated 7% high" * (margin > 1) for rule, margin in ROWS]
    header = [f"{problem.__name__.title()}, {'D' if L else 'I'}" for problem, L in cases]
    print_table(["Rule", *header], zip(names, *columns, strict=True))
    for rule, counts in evaluations.items():
        print(
            f"{rule}: {len(counts)} roots, a median of {np.median(counts):g} evaluations, "
            f"{np.mean(np.array(counts) <= 10):.0%} within 10, at most {max(counts)}\n"
        )


def law(size=128, noise=0.05, lam=0.5, draws=1000):
    rng, (A, shape) = np.random.default_rng(0), phillips(size)
    L, rows = np.diff(np.eye(size), axis=0), []
    for name, mean in (("central", 0 * shape), ("non-central", shape)):
        steps = noise / np.sqrt(lam) * rng.normal(size=(size - 1, draws))
        B = A @ (mean[:, None] + np.linalg.pinv(L) @ steps) + noise * rng.normal(size=(size, draws))
        J, c = (mobydic.tikhonov(A, b, L=L, lam=lam).objective / noise**2 for b in (B, A @ mean))
        figures = J.mean(), size - 1 + c, J.var(ddof=1), 2 * (size - 1) + 4 * c
        rows.append([name, *(f"{figure:.1f}" for figure in figures)])
    print_table(["Case", "Mean of J", "Law", "Variance of J", "Law"], rows)


def deblurring_row(level, rule):
    A, x = blurred_scene(256)
    noise = level * rms(A @ x)
    b = A @ x + noise * np.random.default_rng(0).normal(size=len(x))
    gains, data = (fft.rfft2(v.reshape(256, 256)) for v in (A @ np.eye(1, len(x))[0], b))
    best = min(  # the blur is periodic, so Fourier modes give each lambda's exact solution
        rms(fft.irfft2(gains * data / (gains**2 + lam)).ravel() - x)
        for lam in np.logspace(-6, 0, 121)
    )
    found = mobydic.tikhonov(A, b, lam=rule, noise=noise)
    with threadpool_limits(1):  # more threads only slow lsqr's products of single vectors
        ours, theirs = race(
            lambda: mobydic.tikhonov(A, b, lam=rule, noise=noise),
            lambda: lsqr(A, b, damp=np.sqrt(found.lam)),
        )
    times = duration(ours), duration(theirs), f"{ours / theirs:.2f}"
    return f"{level:.0%}", f'`"{rule}"`', found.subspace, f"{rms(found.x - x) / best:.3f}", *times


def deblurring():
    print_table(
        ["Noise", "Rule", "Subspace", "Error over best", "`tikhonov`", "`lsqr`", "Ratio"],
        (
            deblurring_row(level, rule)
            for level in (0.01, 0.05, 0.1)
            for rule in ("stable", "gcv", "discrepancy")
        ),
    )


def outliers(rows=2000, draws=10):
    def truth(X):
        return np.sin(4 * X[:, 0]) + X[:, 0] * np.cos(3 * X[:, 1])

    def ratios(seed, grid):
        rng = np.random.default_rng(seed)
        X, fresh = rng.random((2, rows, 2))
        clean = truth(X) + 0.1 * rng.normal(size=rows)
        dirty = clean.copy()
        dirty[: rows // 20] += rng.choice([-1, 1], rows // 20) * rng.uniform(2, 10, rows // 20)
        cases = (clean, "squared"), (dirty, "squared"), (dirty, "huber"), (dirty, "absolute")
        fits = [mobydic.fit(X, y, grid=grid, loss=loss) for y, loss in cases]
        errors = np.array([rms(result.function(fresh) - truth(fresh)) for result in fits])
        return errors[1:] / errors[0]

    def row(grid):
        table = np.array([ratios(seed, grid) for seed in range(draws)])
        return grid or "chosen", *(f"{each.mean():.2f} ({each.max():.2f})" for each in table.T)

    print_table(["Grid", "Squared", "Huber", "Absolute"], map(row, (16, None)))


if __name__ == "__main__":
    warnings.simplefilter("ignore", mobydic.NoRootWarning)
    parts = {part.__name__: part for part in (rules, law, deblurring, outliers)}
    for name in sys.argv[1:] or parts:
        parts[name]()
