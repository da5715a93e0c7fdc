"""pySDC solves y' = -y in parallel over time, on three ranks that it starts with `mpirun`."""

import math
import os
import subprocess
import sys

if "--rank" not in sys.argv:
    command = ["mpirun", "-np", "3", sys.executable, __file__, "--rank"]
    sys.exit(subprocess.run(command, env={**os.environ, "PYTHONPATH": "."}).returncode)

import numpy as np
from mpi4py import MPI
from pySDC.implementations.controller_classes.controller_MPI import controller_MPI
from pySDC.implementations.problem_classes.TestEquation_0D import testequation0d
from pySDC.implementations.sweeper_classes.generic_implicit import generic_implicit

description = {
    "problem_class": testequation0d,
    "problem_params": {"lambdas": np.array([-1.0]), "u0": 1.0},
    "sweeper_class": generic_implicit,
    "sweeper_params": {"num_nodes": 3, "quad_type": "RADAU-RIGHT"},
    "level_params": {"dt": 0.125, "restol": 1e-12},
    "step_params": {"maxiter": 50},
}
controller = controller_MPI({"logger_level": 30}, description, MPI.COMM_WORLD)
end, _ = controller.run(controller.S.levels[0].prob.u_exact(0), 0.0, 0.75)
assert abs(end[0] - math.exp(-0.75)) < 1e-7, end
sizes = MPI.COMM_WORLD.gather(MPI.COMM_WORLD.size)
if sizes:
    print(sizes)
