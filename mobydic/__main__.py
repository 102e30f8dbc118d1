"""`python -m mobydic` is the `mobydic` command."""

import sys

from mobydic.cli import main

if __name__ == "__main__":
    sys.exit(main())
