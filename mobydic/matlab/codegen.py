"""`generateC` and `generateVHDL`."""


class GeneratesCode:
    """The toolbox's code generators, for a class that has a core `function`."""
