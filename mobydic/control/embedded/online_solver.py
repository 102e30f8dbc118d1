"""An exact MPC law as C, around the solver that OSQP's code generator writes.

OSQP is given the law's least-distance problem, as `ParametricQP` states it: the shortest v with

    lower - M t <= rows v <= upper - M t,   and then u = U t + S v,   for t = [point; 1].

Its Hessian is I and its rows have length 1, which suits ADMM. Only the bounds change from call to
call, and where v = 0 keeps them the solver does not run at all.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy import sparse

from mobydic.approximation.sampling import latin_hypercube
from mobydic.arguments import FloatArray
from mobydic.control.mpc import MPC
from mobydic.control.mpc.matrices import with_one
from mobydic.export.floating_point import Real
from mobydic.export.rendering import render
from mobydic.writing import GENERATED

MAX_ITERATIONS, PENALTY = 4000, 2.0  # OSQP's own limit, and the first value of its rho
TOLERANCES = {np.float32: 1e-5, np.float64: 1e-9}  # relative, and well above each type's rounding
CHECK_EVERY, ADAPT_EVERY = 5, 20  # iterations between tests of convergence, and changes of rho
TRIAL_POINTS = 1000  # at which the solver's error is measured, if they are feasible
INCLUDE = re.compile(r'(#\s*include\s*")([\w.]+)"')


@dataclass(frozen=True, eq=False)
class OnlineSolver:
    """The C of `int name(const T *point, T *move)`, which solves an MPC problem at each call."""

    mpc: MPC
    name: str
    real: Real
    max_iterations: int
    penalty: float

    def sources(self, type_name: str) -> dict[str, str]:
        """Return the text of each file. A law with no limits needs none of OSQP's."""
        rows, on_point, on_v, (lower, upper) = self._problem
        facts = {"name": self.name, "T": type_name, "lower": lower, "upper": upper}
        matrices = {"piece": self._piece, "on_point": on_point, "on_v": on_v}
        facts |= {key: matrix.astype(self.real) for key, matrix in matrices.items()}
        own = {
            f"{self.name}.{end}": render(f"embedded/solver.{end}", real=self.real, **facts)
            for end in "hc"
        }
        return own | (self._generated() if len(rows) else {})

    def error(self, box: FloatArray) -> FloatArray:
        """Return each move's error in a box: the solver's at sampled points, plus rounding.

        The points are far apart, so the warm start helps less than it does in a loop. The solver
        may stop anywhere within its tolerance, so each sample is charged that in full as well.
        """
        if not np.isfinite(box).all():
            return np.full(len(self._piece), np.inf)
        sizes = np.abs(self._piece) @ np.append(np.abs(box).max(axis=0), 1)
        rounding = (box.shape[1] + 2) * np.finfo(self.real).eps * sizes
        rows, on_point, on_v, sides = self._problem
        if not len(rows):
            return np.asarray(rounding)
        points = latin_hypercube(box, TRIAL_POINTS, np.random.default_rng(0))
        solver, worst = self._solver(), np.zeros_like(rounding)
        for t, exact in zip(with_one(points), self.mpc(points), strict=True):
            lower, upper = sides - on_point @ t
            if np.isfinite(exact).all() and max(lower.max(), -upper.min()) > 0:
                solver.update(l=lower, u=upper)
                found = solver.solve(raise_error=False)
                v = 0 * found.x if "infeasible" in found.info.status else found.x
                allowed = TOLERANCES[self.real] * np.abs(on_v).sum(axis=1) * np.abs(v).max()
                worst = np.fmax(worst, np.abs(self._piece @ t + on_v @ v - exact) + allowed)
        return np.asarray(worst + rounding)

    @property
    def _piece(self) -> FloatArray:
        """U: the law where no limit binds, as inputs x (entries of a point + 1)."""
        return self.mpc.program.unconstrained_law[: self.mpc.sizes["u"]]

    @cached_property
    def _problem(self) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        """The rows, M, S, and [lower; upper]."""
        rows, on_point, on_v, sides = self.mpc.program.least_distance_problem()
        return rows, on_point, on_v[: len(self._piece)], sides

    def _solver(self) -> Any:
        """Return OSQP, set up in Python just as the generated C will be."""
        import osqp

        rows, _, _, sides = self._problem
        solver, size = osqp.OSQP(), rows.shape[1]
        solver.setup(
            sparse.csc_matrix(np.eye(size)),
            np.zeros(size),
            sparse.csc_matrix(rows),
            *sides,
            rho=self.penalty,
            max_iter=self.max_iterations,
            eps_abs=0.0,  # v has no natural size
            eps_rel=TOLERANCES[self.real],
            check_termination=CHECK_EVERY,
            check_dualgap=False,
            adaptive_rho_interval=ADAPT_EVERY,
            scaling=0,
            verbose=False,
        )
        return solver

    def _generated(self) -> dict[str, str]:
        """Return OSQP's files for one flat folder, so that they build with no include paths.

        Their names, such as error.h and types.h, are common ones, and so get a prefix.
        """

        def renamed(file: str) -> str:
            return file if file.startswith(("osqp", f"{self.name}_work")) else f"osqp_{file}"

        with TemporaryDirectory() as scratch:
            self._solver().codegen(
                scratch,
                parameters="matrices",  # the mode that can adapt rho
                extension_name=None,
                force_rewrite=True,
                use_float=self.real is np.float32,
                prefix=f"{self.name}_",
            )
            paths = sorted(Path(scratch).rglob("*.[ch]"))
            texts = {path.name: path.read_text("utf-8") for path in paths}
        del texts["emosqp.c"]  # a sample program
        sources = {}
        for file, text in texts.items():
            text = INCLUDE.sub(lambda found: f'{found[1]}{renamed(found[2])}"', text)
            text = re.sub(r"(autogenerated by OSQP) on .*", r"\1", text)  # the date
            sources[renamed(file)] = (
                f"/* {renamed(file)}: OSQP's {file}, with its includes renamed. {GENERATED}\n"
                f" * OSQP is under the Apache License 2.0: see https://osqp.org. */\n{text}"
            )
        return sources
