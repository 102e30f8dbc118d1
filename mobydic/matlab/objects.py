"""What the toolbox's classes share."""

from copy import copy
from typing import Any, Self


class Value:
    """An object that never changes, as in MATLAB: a setter returns a new one."""

    def disp(self) -> None:
        """Print a description."""
        print(self)

    def _with(self, **attributes: Any) -> Self:
        changed = copy(self)
        vars(changed).update(attributes)
        return changed
