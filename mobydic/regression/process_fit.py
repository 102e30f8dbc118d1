"""A Gaussian process, alone or averaged with the search's fit: its weights and its errors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.constraints.solving import ConstrainedSolution
from mobydic.data.rows import Block, Samples
from mobydic.dependence.examining import ExaminedRows
from mobydic.errors import ConvergenceError, InfeasibleError, TooLargeError
from mobydic.process.distilling import distilled, points_among
from mobydic.process.expansion import Expansion
from mobydic.process.kernel import Posterior
from mobydic.process.tuning import TunedProcess
from mobydic.process.variance import PosteriorVariance
from mobydic.regression.problem import FitProblem, FitSolution, Lambda, assemble, solve
from mobydic.regression.result import Fit
from mobydic.regression.spec import FitSpec
from mobydic.regression.uncertainty import Uncertainty
from mobydic.selection.search import Curve
from mobydic.simplicial import PWASFunction
from mobydic.structure.structure import Structure

CURVE_FACTORS = np.geomspace(1e-3, 1e3, 13)  # on the fit's lam
WORTH_DISTILLING = 0.2  # a loss to the tables, as a share of the squared error against the truth
PROBES = 4000  # points among the rows, at which constraints change the tables as little as they can


def _values(function: PWASFunction, points: FloatArray) -> FloatArray:
    return np.ravel(replace(function, outside="clamp")(points))


class Partner(NamedTuple):
    """The search's fit, at the process's rows."""

    fit: Fit
    values: FloatArray
    left_out_residuals: FloatArray
    """Raised for the search's choices, as in Akaike's criterion."""
    dof: float
    """The sum of the leverages, which spares the inverse that the fit's own dof would need."""

    @classmethod
    def of(cls, fit: Fit, rows: Block) -> Self:
        """Leave out each row in turn, which turns a residual r into r / (1 - its leverage)."""
        values = _values(fit.function, rows.X)
        kept = np.maximum(1 - fit._uncertainty.leverages(rows), 1e-9)
        price = np.exp(fit.structure.search_dof / len(values))
        return cls(fit, values, price * (rows.y[:, 0] - values) / kept, float(np.sum(1 - kept)))


@dataclass(frozen=True, eq=False)
class Blend:
    """The tables of `structure`, holding share * the posterior mean + (1 - share) * the partner."""

    structure: Structure
    lam: FloatArray
    process: TunedProcess
    expansion: Expansion
    partner: Partner | None

    @classmethod
    def again(cls, spec: FitSpec, rows: Block, penalised: Callable[[FitSpec], Fit]) -> Self:
        """Fit an earlier structure to these rows. A given lam scales the noise that it assumes."""
        structure, partner = spec.structure, None
        assert structure is not None
        prior, lam = structure.process, spec.lam_for(structure, 1)
        assert prior is not None
        assert isinstance(lam, np.ndarray)
        noise_ratio = prior.noise_per_lam * lam[0] * len(rows.y)
        posterior = Posterior.of(prior.kernel, noise_ratio, rows)
        if prior.partner is not None:
            own_lam = prior.partner_lam_ratio * lam
            partner = Partner.of(
                penalised(replace(spec, structure=prior.partner, lam=own_lam)), rows
            )
        process = TunedProcess(posterior, noise_ratio, prior.tuned_dof)
        return cls(structure, lam, process, Expansion(posterior, prior.nodes), partner)

    @property
    def share(self) -> float:
        """The process's."""
        return self.structure.process.share if self.structure.process else 0.0

    @property
    def weights(self) -> FloatArray:
        """Of shape (n,)."""
        return self._tabulated[0]

    @property
    def lost(self) -> float:
        """The mean square by which the tables miss what they stand for."""
        return self._tabulated[1]

    @cached_property
    def _tabulated(self) -> tuple[FloatArray, float]:
        """Each of the partner's tables is read at the knots of the one that has taken its place."""
        basis, posterior = self.structure.basis, self.process.posterior
        X, y, _ = posterior.rows
        weights, exact = self.share * self.expansion.weights(basis), y[:, 0] - posterior.residuals
        if self.partner is not None:
            exact = self.mixed(exact, self.partner.values)
            for table, (grid, _), span in zip(
                self.partner.fit.function.terms, basis.terms, basis.slices, strict=False
            ):
                points = np.zeros((grid.size, basis.inputs))
                points[:, table.basis.terms[0].columns] = grid.vertices()
                weights[span] += (1 - self.share) * _values(table, points)

        def lost_at_rows(weights: FloatArray) -> float:
            return posterior.mean((exact - _values(PWASFunction(basis, weights), X)) ** 2)

        if (lost := lost_at_rows(weights)) <= WORTH_DISTILLING * self.process.uncertainty:
            return weights, lost
        weights, lost = distilled(basis, weights, self._exact, X)
        # New rows are less extreme than the outermost old ones, but more so than points among them.
        return weights, (lost + lost_at_rows(weights)) / 2

    def _exact(self, points: FloatArray) -> FloatArray:
        values = self.expansion.at(points)
        if self.partner is None:
            return values
        return np.asarray(self.mixed(values, _values(self.partner.fit.function, points)))

    @property
    def error(self) -> float:
        """The mean squared error to expect on a new row of the process."""
        residuals = self.process.left_out_residuals
        if self.partner is not None:
            residuals = self.mixed(residuals, self.partner.left_out_residuals)
        return self.process.posterior.mean(residuals**2) + self.lost

    def mixed(self, ours: Any, theirs: Any) -> Any:
        """Average a figure of the process with that of the partner."""
        return self.share * ours + (1 - self.share) * theirs

    def solution(self, rows: ExaminedRows, spec: FitSpec) -> FitSolution | None:
        """Return the weights with the sums of all the rows, from which a result has its figures.

        It is None if the constraints are too far from these tables, for the search may do better.
        """
        problem = assemble(self.structure.basis, self.structure.penalty(), rows.for_fit)
        weights, posterior = self.weights[:, None], self.process.posterior
        held: tuple[ConstrainedSolution, ...] = ()
        dof, solver = posterior.dof, "Gaussian process"
        if self.partner is not None:
            dof = self.mixed(dof, self.partner.dof)
            solver += f" ({self.share:.0%}) and {self.partner.fit.solver}"
        if spec.constraints:
            nearest = self._nearest_allowed(problem, spec)
            # True constraints move the tables by less than their own error.
            if (
                nearest is None
                or self.moved(nearest.weights) > self.process.uncertainty + self.lost
            ):
                return None
            weights, held = nearest.weights, nearest.constrained
        return FitSolution(
            problem.system,
            weights,
            self.lam * problem.system.equations.total_weight,
            problem.rss(weights),
            solver,
            None,
            held,
            spec.noise.variance,
            known_dof=dof,
        )

    def moved(self, weights: FloatArray) -> float:
        """Return the mean square by which other weights differ from these, among the rows."""
        if np.array_equal(weights.ravel(), self.weights):
            return 0.0
        change = weights.ravel() - self.weights
        return float(np.mean(PWASFunction(self.structure.basis, change)(self._probes) ** 2))

    def _nearest_allowed(self, problem: FitProblem, spec: FitSpec) -> FitSolution | None:
        """Fit the tables to their own values under the constraints, penalising only the change.

        That is done among the rows and not at them, since a change could hide between few rows.
        """
        values = PWASFunction(problem.basis, self.weights)(self._probes)
        own = replace(problem, prior=self.weights[:, None])
        try:
            own = own.with_rows(Samples.of(self._probes, values))
            return solve(own, Lambda(self.lam * len(values)), spec)
        except (InfeasibleError, ConvergenceError, TooLargeError):
            return None

    @cached_property
    def _probes(self) -> FloatArray:
        return points_among(self.process.posterior.rows.X, PROBES)


class BlendUncertainty(Uncertainty):
    """The errors of the process and its partner, with what the tables lose added."""

    def __init__(self, blend: Blend, *sources: Any) -> None:
        """`sources` are the arguments of `Uncertainty`. The posterior is kept, but not pickled."""
        super().__init__(*sources)
        moved = blend.moved(self._solution.weights)
        self._process, self._share, self._lost = blend.process, blend.share, blend.lost + moved
        self._partner = blend.partner and blend.partner.fit
        posterior = blend.process.posterior
        X, y, _ = posterior.rows
        self._centre, residuals = X.mean(axis=0), y[:, 0] - _values(self._function, X)
        self._left_out_rise = blend.error + moved - posterior.mean(residuals**2)
        self._tuning_share = blend.process.dof / len(X)
        self._left_out_error = posterior.mean(blend.process.left_out_residuals**2)
        self._noise_of_mean = blend.process.noise_ratio * posterior.variance / len(X)

    def __getstate__(self) -> dict[str, Any]:
        _ = self._variance, self.curve
        return super().__getstate__() | {"_process": None}

    def standard_errors(self, points: FloatArray, rows: sparse.csr_array) -> FloatArray:
        """Return the process's standard deviation, raised for its tuning and for the tables.

        Tuning p parameters on m rows adds about p / m of a new row's squared error. It also leaves
        the variance itself too small, by about twice that share. The partner's errors are taken to
        go wholly with the process's, so the two are averaged.
        """
        # The kernel also reads the inputs that got no table, and those may hold anything here.
        read = np.where(np.isfinite(self._function.domain[0]), points, self._centre)
        variance = self._variance(read)[:, None]
        variance += self._tuning_share * (2 * variance + self._left_out_error)
        variance += self._from_stated_noise()
        if self.gaps is not None:
            variance += self.gaps.squared_errors(points)
        if self._partner is not None:
            theirs = self._partner.standard_errors(points).reshape(variance.shape)
            variance = (self._share * np.sqrt(variance) + (1 - self._share) * theirs) ** 2
        return np.sqrt(variance + np.maximum(self._lost, self._lack_of_fit))

    def _from_stated_noise(self) -> FloatArray | float:
        """Return what a stated noise adds to the variance, if the rows seemed to have less.

        On average, a fit's variance is its dof times the variance of the mean of all the errors.
        """
        solution = self._solution
        if solution.variance is None:
            return 0.0
        equations = solution.system.equations
        of_mean = solution.variance / equations.total_weight * equations.rows / self.independent
        return np.asarray(solution.dof() * np.maximum(of_mean - self._noise_of_mean, 0))

    @cached_property
    def cross_validated(self) -> FloatArray:
        """The training error, plus what leaving a row out adds to it at the process's rows."""
        training = self._solution.rss / self._solution.system.equations.total_weight
        return np.asarray(training + max(self._left_out_rise, 0.0))

    @cached_property
    def curve(self) -> Curve | None:
        """The process's leave-one-out error, at lams around the fit's."""
        own, scores, dofs = self._process.posterior, [], []
        for factor in CURVE_FACTORS:
            trial = Posterior.of(own.kernel, factor * self._process.noise_ratio, own.rows)
            scores.append([trial.mean(trial.left_out_residuals**2)])
            dofs.append(trial.dof)
        return Curve(CURVE_FACTORS * self._solution.lam, np.array(scores), np.array(dofs), "loo")

    @cached_property
    def _folds(self) -> None:
        """Whole groups are left out already, since each is one row of the process."""

    @cached_property
    def _variance(self) -> PosteriorVariance:
        return PosteriorVariance(self._process.posterior)
