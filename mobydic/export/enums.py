"""The C enums that name the levels of categorical inputs."""

import re
from typing import NamedTuple

from mobydic.errors import InputError
from mobydic.export.layout import TableLayout
from mobydic.export.names import words_of

LARGEST_CODE = 2**15 - 1  # an enum's constant is an int, which may have only 16 bits
LONGEST_NAME = 63  # characters, which is all that C99 promises to tell apart
# What follows the prefix in the macros that generated code defines.
TAKEN = re.compile(r"H_INCLUDED|TEST_MAIN|READ_\w+|[A-Z]+\d+_(STEP|OFFSET|LEVEL_\w+)")


class LevelEnum(NamedTuple):
    """The enum of one input."""

    column: int
    tag: str
    constants: dict[str, int]


def enums_of(layout: TableLayout, stem: str) -> list[LevelEnum]:
    """Return an enum for each categorical input, with constants such as STEM_MODE_SPORT.

    Where names and labels would not give distinct identifiers, it has STEM_X1_LEVEL_0 and so on.
    """
    enums: list[LevelEnum] = []
    for k, levels in layout.levels.items():
        if (levels.codes % 1).any() or abs(levels.codes).max() > LARGEST_CODE:
            raise InputError(
                f"C takes input {k} as an enum, so levels that are numbers must be whole and at "
                f"most {LARGEST_CODE:,} in size, but they are {levels}. Give them names"
            )
        word = words_of(layout.function.input_labels[k])
        spelled = [words_of(re.sub("^-", "minus ", label)) for label in levels.labels]
        ends = [f"{word}_{own}".upper() for own in spelled]
        names, tag = [f"{stem.upper()}_{end}" for end in ends], f"{stem}_{word.lower()}_level"
        earlier = {name for enum in enums for name in (enum.tag, *enum.constants)}
        is_usable = (
            all([word, *spelled])
            and len({tag, *names} - earlier) == 1 + len(names)
            and max(map(len, [tag, *names])) <= LONGEST_NAME
            and not any(map(TAKEN.fullmatch, ends))
        )
        if not is_usable:
            names = [f"{stem.upper()}_X{k}_LEVEL_{i}" for i in range(len(names))]
            tag = f"{stem}_x{k}_levels"
        enums.append(LevelEnum(k, tag, dict(zip(names, map(int, levels.codes), strict=True))))
    return enums
