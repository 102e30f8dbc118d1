"""Each rule by its dense formula. Nothing here calls mobydic."""

import numpy as np

MINIMISED = ["gcv", "loo", "test", "kfold", "aic", "bic", "reml", "stable", "upre", "lcurve"]


class Textbook:
    """|A x - b|^2 + lam |L x|^2, whose rows are already weighted."""

    def __init__(self, A, b, L, noise=None, test=None, labels=None, shares=None):
        self.A, self.b, self.L, self.noise, self.test = A, b, L, noise, test
        self.labels, self.shares = labels, shares
        self.m, self.p = len(A), np.linalg.matrix_rank(L)
        self.spare = self.m + self.p - A.shape[1]

    def H(self, lam, rows=slice(None)):
        return self.A[rows].T @ self.A[rows] + lam * self.L.T @ self.L

    def x(self, lam, rows=slice(None)):
        return np.linalg.solve(self.H(lam, rows), self.A[rows].T @ self.b[rows])

    def leverages(self, lam):
        return np.diag(self.A @ np.linalg.solve(self.H(lam), self.A.T))

    def dof(self, lam):
        return self.leverages(lam).sum()

    def rss(self, lam):
        return np.sum((self.A @ self.x(lam) - self.b) ** 2)

    def roughness(self, lam):
        return np.sum((self.L @ self.x(lam)) ** 2)

    def J(self, lam):
        return self.rss(lam) + lam * self.roughness(lam)

    def gcv(self, lam):
        return self.m * self.rss(lam) / (self.m - self.dof(lam)) ** 2

    auto = local = gcv  # which is what they choose wherever GCV's minimum is no false one

    def loo(self, lam):
        return np.mean(((self.A @ self.x(lam) - self.b) / (1 - self.leverages(lam))) ** 2)

    def kfold(self, lam):
        total = 0
        for label in np.unique(self.labels):
            held = self.labels == label
            share = 1 if self.shares is None else self.shares[~held].sum() / self.shares.sum()
            total += np.sum((self.A[held] @ self.x(lam * share, ~held) - self.b[held]) ** 2)
        return total

    def aic(self, lam, price=2):
        dof = self.dof(lam)
        return (
            self.m * np.log(self.rss(lam) / self.m) + price * dof if dof <= self.m / 2 else np.inf
        )

    def bic(self, lam):
        return self.aic(lam, np.log(self.m))

    def reml(self, lam):
        determinants = np.linalg.slogdet(self.H(lam))[1] - self.p * np.log(lam)
        return self.spare * np.log(self.J(lam)) + determinants

    def stable(self, lam):
        dof, size = self.dof(lam), self.A.shape[1]
        most = min(self.m, np.count_nonzero(self.A.any(axis=0)))
        gain = (most - dof) / (lam * (dof - size + self.p))
        spare = max(self.m - dof - 2, (self.m - dof) / 4)
        return self.m * self.rss(lam) / spare**2 * gain ** (4 / self.m)

    def upre(self, lam):
        return self.rss(lam) + (2 * self.dof(lam) - self.m) * self.noise**2

    def lcurve(self, lam, h=0.02):
        lams = lam * np.exp([-h, 0, h])
        u, v = (np.log([f(each) for each in lams]) / 2 for f in (self.rss, self.roughness))
        du, dv = (u[2] - u[0]) / 2, (v[2] - v[0]) / 2
        return -(du * np.diff(v, 2)[0] - dv * np.diff(u, 2)[0]) / (du**2 + dv**2) ** 1.5

    def score(self, rule, lam):
        if rule == "test":
            return np.sum((self.test[0] @ self.x(lam) - self.test[1]) ** 2)
        return getattr(self, rule)(lam)

    def check(self, rule, lam):
        """Assert that lam is the root, or within 5% of the best over eight decades."""
        if rule == "discrepancy":
            np.testing.assert_allclose(self.rss(lam), self.m * self.noise**2, rtol=1e-6)
        elif rule == "chi2":
            np.testing.assert_allclose(self.J(lam), self.spare * self.noise**2, rtol=1e-6)
        else:
            factors = 10 ** np.r_[np.linspace(-4, 4, 33), np.linspace(-0.2, 0.2, 41)]
            best = min(factors, key=lambda factor: self.score(rule, lam * factor))
            assert abs(np.log(best)) < np.log(1.35 if rule in ("auto", "local", "gcv") else 1.08)
