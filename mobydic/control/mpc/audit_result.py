"""A controller's closed loop beside the exact law's, from starts all over the feasible set."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.control.mpc.runs import Baseline


class AuditWarning(UserWarning):
    """A controller fails in simulated runs that the exact law recovers.

    Example:
        To have such a controller raise instead:

        >>> import warnings
        >>> from mobydic.control.mpc import AuditWarning
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("error", AuditWarning)
    """


@dataclass(frozen=True, eq=False)
class Audit:
    """What simulated runs show. It covers the starts from which the exact law comes to rest.

    Distances are shares of the domain's width along each state, and violations of a limit's width.
    The figures are NaN if the exact law recovers no start.

    Example:
        >>> from mobydic.control.mpc import MPC, Limit, LinearSystem, approximate_mpc
        >>> law = MPC(LinearSystem(A=1, B=1, dt=1), horizon=1, Q=1, R=1, limits=Limit("x", -2, 2))
        >>> found = approximate_mpc(law).audit
        >>> found.passed, found.settled, found.failing_start
        (True, 1.0, None)
    """

    domain: FloatArray
    """The box that the starts were drawn from."""
    tried: int
    """The number of starts, at each of which the exact law is feasible."""
    runs: int
    """The number of those that it recovers."""
    settled: float = np.nan
    """The share that end within 0.1% of where the exact run does."""
    kept: float = np.nan
    """The share that pass no limit by 0.1% more than the exact run does."""
    violation: float = np.nan
    """The most by which any run passes a limit."""
    offset: float = np.nan
    """The largest distance from the exact run's end. It is inf if a run diverged."""
    extra_cost: float = np.nan
    """The cost of the runs that settle, as a share above the exact law's."""
    failing_start: FloatArray | None = None
    """A start that does not settle, or else one that breaks a limit."""

    @classmethod
    def of(
        cls, baseline: Baseline, law: Callable[[FloatArray], FloatArray], domain: FloatArray
    ) -> Self:
        """Run a law from the starts of the exact law's runs."""
        if not len(baseline.starts):
            return cls(domain, baseline.tried, 0)
        found = baseline.compare(law)
        worst = np.argmax(found.runs.violation * ~found.keeps)
        if not found.settles.all():
            worst = np.argmax(np.where(found.settles, -1.0, found.offset))
        return cls(
            domain,
            baseline.tried,
            len(baseline.starts),
            float(found.settles.mean()),
            float(found.keeps.mean()),
            float(found.runs.violation.max()),
            float(found.offset.max()),
            found.extra_cost,
            baseline.starts[worst] if found.fails.any() else None,
        )

    @property
    def passed(self) -> bool:
        """Whether there were runs, and every one settled and kept the limits."""
        return self.settled == self.kept == 1

    def __str__(self) -> str:
        if not self.runs:
            return (
                f"Audit FAILED: of {self.tried:,} runs none settles, not even under the exact law"
            )
        offset = f"{100 * self.offset:.2g}% of the domain, from the exact run's end"
        rows = {
            "runs that settle": percent(self.settled),
            "runs that keep the limits": percent(self.kept),
            "worst violation": f"{100 * self.violation:.2g}% of a limit's width",
            "largest offset": offset if self.offset < np.inf else "diverged",
        }
        if np.isfinite(self.extra_cost):
            rows["extra cost"] = f"{round(self.extra_cost, 4) + 0.0:.2%}"
        if self.failing_start is not None:
            rows["a failing start"] = str([float(f"{x:.6g}") for x in self.failing_start])
        title = (
            f"Audit {'passed' if self.passed else 'FAILED'}, sampled on the {self.runs:,} of "
            f"{self.tried:,} feasible starts that the exact law recovers:"
        )
        return "\n".join([title, *(f"  {name:<28}{text}" for name, text in rows.items())])


def percent(share: float) -> str:
    """Write a share rounded down, so that only all is 100%."""
    return f"{np.floor(round(1000 * share, 6)) / 10:g}%"
