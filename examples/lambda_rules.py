"""The rules for lambda on two classic ill-posed problems, with 10% of simulated noise."""

import matplotlib.pyplot as plt
import numpy as np

import mobydic
from mobydic.regularisation.inverse.problems import phillips, shaw

RULES = [
    "gcv",
    "loo",
    "test",
    "kfold",
    "aic",
    "bic",
    "reml",
    "stable",
    "lcurve",
    "upre",
    "discrepancy",
    "chi2",
]
DRAWN = ["gcv", "stable", "bic", "lcurve", "chi2"]

rng = np.random.default_rng(0)
figure, panels = plt.subplots(2, 4, sharey="row", figsize=(11, 6), layout="constrained")
cases = [(problem, L) for problem in (shaw, phillips) for L in (None, 1)]
for (problem, L), (above, below) in zip(cases, panels.T, strict=True):
    A, x = problem(512)
    noise = 0.1 * np.sqrt(np.mean((A @ x) ** 2))
    b, again = A @ x + noise * rng.normal(size=(2, 512))

    stated = 1.07 * noise  # a level that this draw exceeds would ruin the rules that trust it

    errors = {}
    above.plot(x, "k", linewidth=2, label="truth")
    for rule in RULES:
        try:
            found = mobydic.tikhonov(A, b, L=L, lam=rule, noise=stated, test=(A, again))
        except mobydic.NoRootError as error:
            print(error)
            continue
        errors[rule] = np.linalg.norm(found.x - x) / np.linalg.norm(x)
        if rule in DRAWN:
            above.plot(found.x, linewidth=1, label=rule, color=f"C{DRAWN.index(rule)}")
    title = f"{problem.__name__.title()}, L = {'first difference' if L else 'I'}"
    print(title, *(f"{rule} {error:.2f}" for rule, error in errors.items()), sep=", ")
    above.set(title=title, ylim=(-0.7, 2.7))
    below.barh(list(errors), list(errors.values()), log=True)
    below.yaxis.set_inverted(True)
    below.set(xlabel="relative error of x", xlim=(0.01, 10))
figure.legend(*above.get_legend_handles_labels(), loc="outside upper center", ncols=6)
figure.savefig("lambda_rules.png", dpi=80)
