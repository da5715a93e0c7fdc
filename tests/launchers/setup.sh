#!/bin/sh
# Installs the heavy launchers and packages for `make test-launchers`: setup.sh FOLDER
# Whatever cannot be installed here is reported, and its tests skip.
set -eu
envs=$1
mkdir -p "$envs"

if [ ! -x "$envs/torch/bin/torchrun" ]; then
    "${PYTHON:-python3}" -m venv "$envs/torch"
    "$envs/torch/bin/python" -m pip install --quiet torch==2.13.0
fi

if [ ! -x "$envs/callers/bin/ipcluster" ]; then
    "${PYTHON:-python3}" -m venv "$envs/callers"
    "$envs/callers/bin/python" -m pip install --quiet --editable "$(dirname "$0")/../.." \
        mpi4py==4.1.2 executorlib==1.11.0 ipyparallel==9.2.0 mpi-pytest==2026.0 pySDC==5.9
fi

if [ ! -d "$envs/solvers/bin" ] || ! "$envs/solvers/bin/python" -m pip show --quiet devito; then
    "${PYTHON:-python3}" -m venv "$envs/solvers"
    "$envs/solvers/bin/python" -m pip install --quiet mpich==5.0.2 mpi4py==4.1.2 \
        py-pde==0.59.0 numba-mpi==1.3.1 devito==4.8.23
fi

from_conda_forge() { # FOLDER PROGRAM PACKAGE...
    prefix=$envs/$1 program=$2
    shift 2
    if [ -x "$prefix/bin/$program" ]; then
        return
    elif conda=$(command -v micromamba || command -v mamba || command -v conda); then
        "$conda" create --yes --quiet --prefix "$prefix" --channel conda-forge "$@"
    else
        echo "$* needs micromamba, mamba or conda" >&2
    fi
}

from_conda_forge ompi4 mpiexec openmpi=4.1
from_conda_forge openssh sshd openssh # Debian's package would start a server
from_conda_forge petsc python python=3.11 mpich petsc4py 'h5py=*=mpi_mpich*'

if [ ! -x /usr/sbin/slurmctld ]; then
    if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
            slurmctld slurmd slurm-client munge libpmix-dev iproute2 nftables
    else
        echo "Slurm needs root and Debian's packages" >&2
    fi
fi
