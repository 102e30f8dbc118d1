"""The process that private/call_python.m starts: it answers the request in one folder."""

import gc
import os
import sys
from pathlib import Path

# The process lives for a second, and collecting its garbage and tearing it down would add to that.
gc.disable()

from mobydic.matlab.dropin.answering import answer  # noqa: E402

answer(Path(sys.argv[1]).absolute())
sys.stdout.flush()
sys.stderr.flush()
os._exit(0)
