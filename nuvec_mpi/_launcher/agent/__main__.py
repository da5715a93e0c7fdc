"""An agent that is started as a command. It talks to the launcher on its standard streams."""

import os
from contextlib import suppress

from .agent import Agent

with suppress(OSError):
    os.setsid()
Agent(os.dup(0), os.dup(1)).run()
