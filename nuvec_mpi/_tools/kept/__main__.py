"""Starts a rank that is kept."""

import sys
from types import ModuleType

from .rank import main

if __name__ == "__main__":
    _this, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    main()
