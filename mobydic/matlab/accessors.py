"""The toolbox's getters and setters of counts and names, made from a table."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from mobydic.matlab.options import Value, strings

SIGNAL_WORDS = {
    "x": "State",
    "u": "Input",
    "y": "Output",
    "p": "Parameter",
    "d": "UnmeasurableInput",
}
"""What each signal is called in the names of the toolbox's methods."""
Class = TypeVar("Class", bound=type)
Maker = Callable[[str], Callable[..., Any]]
"""Makes the method for one signal, given that signal's letter."""


def methods_for(words: Mapping[str, str], makers: Mapping[str, Maker]) -> Callable[[Class], Class]:
    """Return a decorator that gives a class one method for each signal and each maker.

    A maker's key, such as "getNumberOf{}s", becomes a name with the signal's word in it. The
    method's docstring gets the signal's letter likewise.
    """

    def decorate(cls: Class) -> Class:
        for pattern, make in makers.items():
            for signal, word in words.items():
                method = make(signal)
                method.__name__ = name = pattern.format(word)
                method.__qualname__ = f"{cls.__name__}.{name}"
                method.__doc__ = (method.__doc__ or "").format(signal)
                setattr(cls, name, method)
        return cls

    return decorate


def _counter(signal: str) -> Callable[..., Any]:
    def method(self: Any) -> int:
        """Return the length of {}."""
        return int(self._sizes[signal])

    return method


def _name_getter(signal: str) -> Callable[..., Any]:
    def method(self: Any) -> list[str]:
        """Return the names of {}."""
        return list(self._names[signal])

    return method


def _name_setter(signal: str) -> Callable[..., Any]:
    def method(self: Any, names: Any) -> Any:
        """Return a copy with these names for {}."""
        return self._with(_names=self._names | {signal: strings(names, len(self._names[signal]))})

    return method


COUNTS = {"getNumberOf{}s": _counter}  # these read `_sizes`
NAMES = {"get{}Names": _name_getter, "set{}Names": _name_setter}  # and these `_names`


@methods_for(SIGNAL_WORDS, COUNTS | NAMES)
class HasSignals(Value):
    """A plant, or what is made for one: it has the plant's signals, and starts with its names."""

    _names: dict[str, tuple[str, ...]]

    @property
    def _sizes(self) -> dict[str, int]:
        return {signal: len(names) for signal, names in self._names.items()}
