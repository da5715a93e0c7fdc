#!/usr/bin/env bash
# Cross-compile the core for 64-bit Arm, and run the rank tests on it under qemu.
#
# usage: tests/arm/run.sh [PYTEST_ARGUMENT ...]        or: make test-arm
#
# It needs Debian with gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user-static. Debian's
# arm64 Python is unpacked under build/arm, so nothing is installed. This tests the build and the
# logic, but not Arm's memory order: qemu keeps the stronger order of its host.
set -euo pipefail
cd "$(dirname "$0")/../.."
project=$PWD
work=$project/build/arm
# Compiling modules is very slow under emulation, so their bytecode is kept.
unset PYTHONDONTWRITEBYTECODE

for tool in apt-get aarch64-linux-gnu-gcc qemu-aarch64-static; do
    if ! command -v $tool >/dev/null; then
        echo "$tool is missing. On Debian:" \
            "apt-get install gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user-static" >&2
        exit 1
    fi
done

unpack_python() {
    local apt=$work/apt package
    mkdir -p "$apt/lists/partial" "$apt/archives/partial" "$work/root"
    touch "$apt/status"
    local options=(
        -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "APT::Sandbox::User=$(id -un)"
        -o "Dir::State=$apt" -o "Dir::State::status=$apt/status" -o "Dir::Cache=$apt"
    )
    apt-get "${options[@]}" update
    apt-get "${options[@]}" install --download-only --no-install-recommends \
        python3 libpython3-dev libstdc++6
    for package in "$apt"/archives/*.deb; do
        dpkg -x "$package" "$work/root"
    done
    # Newer releases keep the dynamic loader under /usr alone.
    [ -e "$work/root/lib" ] || ln -s usr/lib "$work/root/lib"
    rm -r "$apt"
}

install_packages() {
    local version
    version=$(basename "$(readlink "$work/root/usr/bin/python3")")
    .venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --upgrade \
        --target "$work/packages" --python-version "${version#python}" --only-binary :all: \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
        numpy cloudpickle mpi4py==4.1.2 dill hypothesis pytest pytest-mpi pytest-timeout
}

if [ ! -e "$work/.ready" ]; then
    unpack_python
    install_packages
    touch "$work/.ready"
fi

# With this script as sys.executable, a rank can start another Python without binfmt_misc.
python=$work/root/usr/bin/python
cat >"$python" <<END
#!/bin/sh
export PYTHONPATH="$work/checkout:$work/packages"
exec qemu-aarch64-static -L "$work/root" -0 "$python" "$work/root/usr/bin/python3" "\$@"
END
chmod +x "$python"
install -D -t "$work/root/usr/lib/python3/dist-packages" nuvec_mpi_alias.pth

CC=aarch64-linux-gnu-gcc CFLAGS="-idirafter $work/root/usr/include" \
    "$python" hatch_build.py --strict --output "$work/checkout"

# Python looks in the current folder first, and the project's has the host's core.
cd "$work/checkout"
NUVEC_MPI_CORE=c "$project/.venv/bin/nuvec-mpirun" -n 3 "$python" -m pytest --quiet --with-mpi \
    -p nuvec_mpi._tools.pytest_plugin -p no:cacheprovider --timeout 1200 "$project/tests/ranks" "$@"
