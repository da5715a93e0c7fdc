#!/bin/sh
# Installs the heavy launchers for `make test-launchers`: setup.sh FOLDER
# Whatever cannot be installed here is reported, and its tests skip.
set -eu
envs=$1
mkdir -p "$envs"

if [ ! -x "$envs/torch/bin/torchrun" ]; then
    "${PYTHON:-python3}" -m venv "$envs/torch"
    "$envs/torch/bin/python" -m pip install --quiet torch==2.13.0
fi

if [ ! -x "$envs/ompi4/bin/mpiexec" ]; then
    if conda=$(command -v micromamba || command -v mamba || command -v conda); then
        "$conda" create --yes --quiet --prefix "$envs/ompi4" --channel conda-forge openmpi=4.1
    else
        echo "Open MPI 4 needs micromamba, mamba or conda" >&2
    fi
fi

if [ ! -x /usr/sbin/slurmctld ]; then
    if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
            slurmctld slurmd slurm-client munge libpmix-dev iproute2
    else
        echo "Slurm needs root and Debian's packages" >&2
    fi
fi
