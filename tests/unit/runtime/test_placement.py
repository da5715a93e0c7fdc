"""Which rank a process takes itself for, given its variables, and which key it uses."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nuvec_mpi._base.errors import SettingError
from nuvec_mpi._runtime import info, keys
from nuvec_mpi._runtime.launchers import slurm
from nuvec_mpi._runtime.placement import discover

OURS = "NUVEC_MPI_RANK=1 NUVEC_MPI_SIZE=2 NUVEC_MPI_COORDINATOR=[::1]:5"
TORCH = "RANK=2 WORLD_SIZE=3 TORCHELASTIC_RUN_ID=none MASTER_ADDR=a MASTER_PORT=29500"
PMI = "PMI_RANK=3 PMI_SIZE=4 PMI_FD=99"
OPEN_MPI = "OMPI_COMM_WORLD_RANK=4 OMPI_COMM_WORLD_SIZE=5 PMIX_RANK=4 PMIX_NAMESPACE=x"
BATCH = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=3"
STEP = f"{BATCH} SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=6 SLURM_STEP_NODELIST=a[1-2]"


@pytest.fixture
def environ(monkeypatch, tmp_path):
    """Return a function that sets variables in an otherwise empty environment."""
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path)})
    return lambda words: os.environ.update(word.split("=") for word in words.split())


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (f"{OURS} {TORCH} {PMI} {OPEN_MPI} {STEP}", ("variables", 1, 2)),
        (f"{TORCH} {PMI} {OPEN_MPI} {STEP}", ("torchrun", 2, 3)),
        (f"{PMI} {OPEN_MPI} {STEP}", ("pmi", 3, 4)),
        (f"{OPEN_MPI} {STEP}", ("pmix", 4, 5)),
        (f"{STEP} PMIX_RANK=2 PMIX_NAMESPACE=slurm.pmix.7.0", ("pmix", 2, 6)),
        (f"{STEP} PMI_RANK=0 PMI_SIZE=6", ("slurm", 0, 6)),
        (f"{STEP} PMI_RANK=0 PMI_SIZE=1 PMI_FD=999", ("slurm", 0, 6)),
        (f"{OPEN_MPI} PMI_RANK=0 PMI_SIZE=1 PMI_FD=999", ("pmix", 4, 5)),
        (f"{STEP} SLURM_STEP_ID=1 PMIX_RANK=2 PMIX_NAMESPACE=slurm.pmix.7.0", ("slurm", 0, 6)),
        (f"{STEP} PALS_RANKID=0 ALPS_APP_PE=0", ("slurm", 0, 6)),
        (f"{OURS} PALS_RANKID=1", ("variables", 1, 2)),
        ("NUVEC_MPI_RANK=0 NUVEC_MPI_SIZE=1", ("variables", 0, 1)),
    ],
)
def test_the_innermost_launcher_wins(environ, variables, expected):
    environ(variables)
    found = discover()
    assert (found.launcher, found.rank, found.size) == expected
    assert dict(info.describe())["rank"] == f"{found.rank} of {found.size}"


@pytest.mark.parametrize(
    "variables",
    [
        "",
        "NUVEC_MPI_RANK= NUVEC_MPI_SIZE=",
        "RANK=1 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=1",
        "PMI_SIZE=2",
        "OMPI_COMM_WORLD_SIZE=2",
        "JOB_COMPLETION_INDEX=3",
        "MLX_RANK=1",
        BATCH,
        "MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=1",
        f"{STEP} SLURM_STEP_ID=4294967290 PALS_RANKID=0",
        f"{STEP} SLURM_STEP_ID=4294967290 PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.4294967290",
        f"{STEP} SLURM_STEP_ID=4294967290",
    ],
)
def test_looking_like_a_rank_is_not_enough(environ, variables):
    environ(variables)
    assert (discover().launcher, discover().size) == ("none", 1)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ("NUVEC_MPI_RANK=1", "NUVEC_MPI_RANK is set, but not NUVEC_MPI_SIZE"),
        ("NUVEC_MPI_COORDINATOR=a:1", "but not NUVEC_MPI_RANK"),
        ("NUVEC_MPI_RANK=0 NUVEC_MPI_SIZE=2", "but not NUVEC_MPI_COORDINATOR"),
        (f"{OURS} NUVEC_MPI_RANK=one", "NUVEC_MPI_RANK is 'one'"),
        (f"{OURS} NUVEC_MPI_RANK=-1", "NUVEC_MPI_RANK is '-1'"),
        (f"{OURS} NUVEC_MPI_RANK=2", "out of range"),
        (f"{OURS} NUVEC_MPI_SIZE=0", "NUVEC_MPI_SIZE is '0'"),
        (f"{OURS} NUVEC_MPI_COORDINATOR=a", "NUVEC_MPI_COORDINATOR is 'a'"),
        (f"{TORCH} MASTER_ADDR=", "MASTER_ADDR is not set"),
        (f"{STEP} SLURM_STEP_NODELIST=a[1", "SLURM_STEP_NODELIST"),
        ("MLX_RANK=1 MLX_JACCL_COORDINATOR=a:1", "MLX_IBV_DEVICES"),
        ("MLX_RANK=1 MLX_HOSTFILE=/no/such/file", "MLX_HOSTFILE"),
        ("ALPS_APP_PE=0", "Cray's aprun"),
        ("PALS_RANKID=0", "PALS"),
        (f"{BATCH} PALS_RANKID=0", "PALS"),
        (f"{STEP} MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=2", "mpirun_rsh"),
        ("JSM_NAMESPACE_RANK=1 JSM_NAMESPACE_SIZE=2", "jsrun"),
        ("MLX_RANK=0 MLX_WORLD_SIZE=2", "nccl"),
    ],
)
def test_bad_variables_are_named(environ, variables, cause):
    environ(variables)
    with pytest.raises(SettingError, match=cause):
        discover()
    assert cause in dict(info.describe())["launcher"]


def test_mlx_counts_the_entries_of_its_file(environ, tmp_path):
    (tmp_path / "ring").write_text(json.dumps([["10.0.0.1:5000"], ["10.0.0.2:5000"], ["c:1"]]))
    environ(f"MLX_RANK=2 MLX_HOSTFILE={tmp_path}/ring {PMI}")
    found = discover()
    assert (found.launcher, found.rank, found.size, found.hosts) == ("mlx", 2, 3, ["10.0.0.1"])


def test_slurm_host_lists():
    expected = "a08 a09 a10 a3 r1n01 r1n02 r2n01 r2n02 x"
    assert slurm.expand("a[08-10,3],r[1-2]n[01-02],x") == expected.split()


@settings(derandomize=True, deadline=None, database=None)
@given(st.text("ab01-,[]", max_size=12))
def test_a_host_list_gives_plain_names_or_a_value_error(text):
    try:
        names = slurm.expand(text)
    except ValueError:
        return
    assert names and all(name and not set(name) & set("[],") for name in names)


def test_ranks_that_start_together_get_one_private_key(environ, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(keys.secret, ["job"] * 8))) == 1
    assert keys.secret("job") != keys.secret("another job")
    (file,) = (tmp_path / ".config/nuvec-mpi").iterdir()
    assert file.stat().st_mode & 0o777 == 0o600
    file.chmod(0o644)
    with pytest.raises(SettingError, match="open to other users"):
        keys.secret()


def test_a_given_key_is_used_as_it_is_and_never_shown(environ):
    environ(f"{OURS} NUVEC_DISTRIBUTED_KEY=0123456789abcdef")
    assert keys.secret("job") == b"0123456789abcdef"
    assert "0123456789abcdef" not in str(info.describe())
    environ("NUVEC_MPI_KEY=hush")
    with pytest.raises(SettingError, match="NUVEC_MPI_KEY is too short") as caught:
        keys.secret()
    assert "hush" not in str(caught.value)
