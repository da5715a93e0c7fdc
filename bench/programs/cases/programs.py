"""The whole programs of ../whole as cases. One pass is one run, without the start of the job."""

from whole import conjugate_gradients as _conjugate_gradients
from whole import particles as _particles
from whole import stencil as _stencil
from whole import task_farm as _task_farm
from whole import training as _training


def _case(program):
    def run(comm, timer, nbytes):
        for _ in timer:
            answer = program.solve(comm)
        return program.is_right(comm, answer)

    return run


stencil = _case(_stencil)
conjugate_gradients = _case(_conjugate_gradients)
task_farm = _case(_task_farm)
particles = _case(_particles)
training = _case(_training)
