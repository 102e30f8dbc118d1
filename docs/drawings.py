"""The drawings of the explanations. redraw.py saves each figure under its label."""

from dataclasses import replace
from functools import partial
from itertools import combinations, product

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Ellipse, Patch
from mpl_toolkits.mplot3d.art3d import Poly3DCollection
from scipy.signal import lfilter

import mobydic
from mobydic.control.mpc import MPC, Limit, LinearSystem, approximate_mpc, simulate

PALE, LIGHT, DARK = "#dbe9f6", "#9ecae1", "#2171b5"


def draw_simplices() -> None:
    figure = plt.figure("simplices", figsize=(10, 3.5), layout="constrained")
    grid, cell = figure.add_subplot(131), figure.add_subplot(132)
    cube = figure.add_subplot(133, projection="3d")

    table = mobydic.PWASFunction.from_table([[0, 1, 2, 4], [0, 1, 2, 3]], np.zeros((4, 4)))
    mobydic.plot.partition(table, ax=grid)
    grid.fill([2, 4, 4], [1, 1, 2], color=LIGHT)
    grid.plot(*table.basis.terms[0].grid.vertices().T, "o", color="0.3", markersize=4)
    grid.plot(3.4, 1.2, "o", color="C3")
    grid.set(title="A grid, cut into triangles", xlabel="$x_1$", ylabel="$x_2$")
    grid.set(xticks=[0, 1, 2, 4], yticks=[0, 1, 2, 3])

    cell.fill([0, 1, 1], [0, 0, 1], color=LIGHT)
    cell.plot([0, 1, 1, 0, 0, 1], [0, 0, 1, 1, 0, 1], "o-", color="0.3", linewidth=1)
    cell.plot(0.7, 0.2, "o", color="C3")
    cell.text(0.7, 0.26, "(0.7, 0.2)", ha="center", color="C3")
    for x, y, share in [
        (0, -0.13, "30%"),
        (1, -0.13, "50%"),
        (1, 1.06, "20%"),
        (0, 1.06, "unread"),
    ]:
        cell.text(x, y, share, ha="center")
    cell.set(title="Each corner's share of the value", xlim=(-0.2, 1.2), ylim=(-0.25, 1.2))
    cell.axis("off")

    for edge in map(np.array, combinations(product((0, 1), repeat=3), 2)):
        if np.sum(edge[0] != edge[1]) == 1:
            cube.plot(*edge.T, color="0.5", linewidth=1)
    walk = np.tri(4, 3, -1)
    faces = list(combinations(walk, 3))
    cube.add_collection3d(Poly3DCollection(faces, facecolor=LIGHT, edgecolor=DARK, alpha=0.4))
    cube.plot(*walk.T, "o-", color="C3", zorder=10)
    for k, corner in enumerate(walk):
        cube.text(*corner + np.array([0.1 if k else -0.25, 0, -0.1]), f"$w_{k}$", color="C3")
    cube.set_title("Three inputs: one of six simplices")
    cube.set_box_aspect((1, 1, 1), zoom=1.05)
    cube.view_init(elev=18, azim=-68)
    cube.axis("off")


def draw_interpolations() -> None:
    _, panels = plt.subplots(
        1, 3, num="interpolations", figsize=(9, 3.1), sharey=True, layout="constrained"
    )
    axes = np.meshgrid(*[np.linspace(0, 1, 101)] * 2)
    points = np.stack(axes, axis=-1)
    table = partial(mobydic.PWASFunction.from_table, [[0, 1], [0, 1]], [[0, 1], [2, 7]])
    values = {kind: table(interpolation=kind)(points) for kind in ("simplicial", "multilinear")}
    values["difference"] = (values["simplicial"] - values["multilinear"]).clip(min=0)
    for panel, (title, heights) in zip(panels, values.items(), strict=True):
        colours, step = ("Oranges", 0.2) if title == "difference" else ("Blues", 1)
        levels = np.arange(0, heights.max() + step / 2, step)
        panel.contourf(*axes, heights, levels, cmap=colours, alpha=0.6)
        panel.clabel(panel.contour(*axes, heights, levels[1:-1], colors="0.2", linewidths=0.7))
        panel.set(title=title.title(), xticks=[0, 1], yticks=[0, 1], aspect=1)


def draw_lambdas() -> None:
    _, panels = plt.subplots(2, 2, num="lambdas", figsize=(8.5, 5.5), layout="constrained")
    rng = np.random.default_rng(0)
    x, line = rng.random(80), np.linspace(0, 1, 400)
    y = np.sin(7 * x) + 0.25 * rng.normal(size=len(x))
    grid = {"grid": 40, "domain": [[0], [1]]}
    chosen = mobydic.fit(x, y, **grid)
    cases = {"Too small": chosen.lam / 1e4, "Chosen": chosen.lam, "Too large": chosen.lam * 1e3}
    for panel, (title, lam) in zip(panels.flat, cases.items(), strict=False):
        result = mobydic.fit(x, y, lam=lam, **grid)
        draw_fit(panel, x, y, line, np.sin(7 * line), result)
        panel.set_title(f"{title}: {result.dof:.0f} degrees of freedom", fontsize="medium")
    panels[0, 0].legend()

    lams = chosen.lam * np.logspace(-4, 2, 31)
    fits = [mobydic.fit(x, y, lam=lam, **grid) for lam in lams]
    errors = panels[1, 1]
    errors.semilogx(lams, [each.rmse for each in fits], color="0.4", label="on the fitted rows")
    gcv = [each.rmse / (1 - each.dof / len(x)) for each in fits]
    errors.semilogx(lams, gcv, color="C1", label="on new rows, by GCV")
    errors.axvline(chosen.lam, color="C0", label="chosen")
    errors.set(xlabel=r"$\lambda$", ylabel="RMS error")
    errors.legend()


def draw_log() -> None:
    _, panels = plt.subplots(1, 2, num="log", figsize=(9, 3.2), sharey=True, layout="constrained")
    x = np.linspace(0, 1, 2000)
    y = np.sin(3 * x) + lfilter([0.044], [1, -0.9], np.random.default_rng(0).normal(size=len(x)))
    titles = {"gcv": "Every row taken as independent", "auto": "The default"}
    for panel, (rule, title) in zip(panels, titles.items(), strict=True):
        result = mobydic.fit(x, y, grid=300, lam=rule)
        draw_fit(panel, x, y, x, np.sin(3 * x), result)
        panel.set_title(f"{title}: {result.dof:.0f} degrees of freedom", fontsize="medium")
    panels[1].legend()


def draw_fit(panel, x, y, line, truth, result: mobydic.Fit) -> None:
    panel.plot(x, y, ".", color="0.7", markersize=4)
    panel.plot(line, result.function(line[:, None]), label="fit")
    panel.plot(line, truth, "k:", label="truth")
    panel.set(xlabel="x", ylabel="y", ylim=(y.min() - 0.2, y.max() + 0.2))


def draw_certified_starts() -> None:
    figure, ax = plt.subplots(num="certified-starts", figsize=(7.5, 4), layout="constrained")
    limits = [Limit("u", -0.3, 0.3), Limit("x", [-8, -1.5], [8, 1.5])]
    mass = LinearSystem(A=[[0, 1], [0, 0]], B=[0, 1])
    exact = MPC(mass, horizon=8, Q=[1, 0], R=10, dt=1, limits=limits)
    controller = approximate_mpc(exact)
    certificate = controller.certificate
    starts = np.stack(np.meshgrid(np.linspace(-8, 8, 321), np.linspace(-1.5, 1.5, 161)), axis=-1)
    core = replace(certificate, steps=0).contains(starts)
    kinds = certificate.contains(starts).astype(int) + core
    colours = {"not certified": "#fdd9b5", "certified": PALE, "the core": LIGHT}
    ax.pcolormesh(*starts.transpose(2, 0, 1), kinds, cmap=ListedColormap(list(colours.values())))
    run = simulate(controller, [-7, -0.5], steps=30)
    (line,) = ax.plot(*run.state.T, ".-", color=DARK, label="a certified run")
    patches = [Patch(color=colour, label=label) for label, colour in colours.items()]
    figure.legend(handles=[*patches, line], loc="outside upper center", ncols=4, frameon=False)
    ax.set(xlabel="position", ylabel="speed")


def draw_tube() -> None:
    _, ax = plt.subplots(num="tube", figsize=(7.5, 2.7), layout="constrained")
    path = np.array([[0, 0.3], [1.2, 1.2], [2.7, 1.7], [4.3, 1.75], [5.8, 1.35], [7.1, 0.6]])
    ax.add_patch(Ellipse((7.7, 0.3), 3, 1.6, angle=-20, color=LIGHT))
    for step, centre in enumerate(path):
        size = 0.4 * np.sqrt(step)
        ax.add_patch(Ellipse(centre, size, size / 2, angle=35 - 12 * step, fc=PALE, ec=DARK))
    ax.plot(*path.T, ".-", color=DARK, linewidth=1)
    ax.plot(7.7, 0.3, "k+")
    ax.axhline(2.15, color="C3")
    ax.text(0, 2.25, "a hard limit", color="C3")
    ax.text(0, 0, "start", ha="center")
    ax.text(3.5, 0.75, "every state that\nrounding could lead to", ha="center")
    ax.text(8.3, -0.2, "the core", ha="center")
    ax.set(xlim=(-0.5, 9.4), ylim=(-0.7, 2.5), aspect=1)
    ax.axis("off")


if __name__ == "__main__":
    draw_simplices()
    draw_interpolations()
    draw_lambdas()
    draw_log()
    draw_certified_starts()
    draw_tube()
