"""Lets handler.c ask for Python's frames, and then runs the sitecustomize that this one hides."""

import faulthandler
import os
import sys

# handler.c has the same two. It opens the descriptor just before it raises the signal.
SIGNAL, DESCRIPTOR = 59, 1000

faulthandler.register(SIGNAL, DESCRIPTOR, all_threads=True)
if "REPROLAB_REACHED" in os.environ:
    __import__("reprolab_lines")

sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
this = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if error.name != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", this)
