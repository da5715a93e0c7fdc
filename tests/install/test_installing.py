"""pip installs the project anywhere, and a missing compiled core is never silent."""

import subprocess
import sys
import sysconfig

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

NO_COMPILER = "/nonexistent/cc"
NOTICE = "lacks the compiled core"
CORE = "nuvec_mpi/_core"
VERSION = "cp{}{}".format(*sys.version_info)
ABI3 = sys.version_info >= (3, 11) and not sysconfig.get_config_var("Py_GIL_DISABLED")
TAG = "cp311-abi3-" if ABI3 else f"{VERSION}-{VERSION}"


@pytest.fixture(scope="module")
def compiled(new_environment, new_source):
    return new_environment().install(new_source())


@pytest.fixture(scope="module")
def pure(new_environment, new_source):
    return new_environment().install(new_source(), CC=NO_COMPILER)


@pytest.fixture(params=["path", "git"])
def origin(request, new_source, git_url):
    return new_source() if request.param == "path" else git_url


def assert_alias_hook(environment):
    for name in ("nuvec_mpi_alias.pth", "nuvec_mpi_alias.start", "_nuvec_mpi_alias.py"):
        assert environment.installed(name)


def assert_compiled(environment):
    assert environment.wheel_tag().startswith(TAG)
    assert not environment.wheel_tag().endswith("-any")
    assert_alias_hook(environment)
    assert not environment.installed(f"{CORE}/not_compiled.txt")
    assert environment.core() == "c"
    assert environment.job().stderr == ""


def assert_pure(environment, *words):
    assert environment.wheel_tag() == "py3-none-any"
    assert_alias_hook(environment)
    assert not environment.installed(f"{CORE}/_compiled*.so*")
    core, said = environment.core(), environment.job().stderr
    assert core.startswith("python (")
    assert said.count(NOTICE) == 1
    for word in (*words, "--force-reinstall"):
        assert word in core
        assert word in said


def test_a_path_builds_the_core(compiled):
    assert_compiled(compiled)


def test_a_git_url_builds_the_core(new_environment, git_url):
    assert_compiled(new_environment().install(git_url))


def test_an_sdist_builds_the_core(new_environment, new_source):
    source = new_source()
    command = [sys.executable, "-m", "hatchling", "build", "-t", "sdist"]
    subprocess.run(command, cwd=source, check=True, timeout=60)
    assert_compiled(new_environment().install(*source.glob("dist/*.tar.gz")))


def test_without_a_compiler(new_environment, origin):
    assert_pure(new_environment().install(origin, CC=NO_COMPILER), "compiler", NO_COMPILER)


def test_without_headers(new_environment, origin, python_without_headers):
    assert_pure(new_environment(python_without_headers).install(origin), "Python.h", "python3-dev")


def test_with_a_compiler_that_does_not_work(new_environment, new_source):
    assert_pure(new_environment().install(new_source(), CC="false"), "compiler false did not work")


def test_with_a_compile_that_fails(new_environment, new_source):
    source = new_source()
    (source / CORE / "c" / "broken.c").write_text("#error this machine is unusual\n")
    assert_pure(new_environment().install(source), "compiler", "this machine is unusual")


def test_an_editable_install_builds_in_the_tree_and_no_wheel_takes_that(
    new_environment, new_source
):
    source = new_source()
    editable = new_environment().install("--editable", source)
    assert_alias_hook(editable)
    assert editable.core() == "c"
    [module] = (source / CORE).glob("_compiled*.so")

    (source / ".gitignore").unlink()
    assert_pure(new_environment().install(source, CC=NO_COMPILER), NO_COMPILER)
    assert editable.core() == "c"

    module.write_bytes(b"not a library")
    assert editable.core().startswith("python (the extension module did not load")
    assert module.name in editable.core()

    (source / CORE / "c" / "broken.c").write_text("#error a slip\n")
    assert editable.run(editable.python, source / "hatch_build.py", check=False).returncode == 1
    assert not module.exists()
    assert "a slip" in editable.core()


def test_forcing_the_python_core_is_quiet(compiled, pure):
    for environment in (compiled, pure):
        assert environment.core(NUVEC_MPI_CORE="python") == "python (NUVEC_MPI_CORE=python)"
        assert environment.job(NUVEC_MPI_CORE="python").stderr == ""


def test_forcing_the_c_core(compiled):
    assert compiled.core(NUVEC_MPI_CORE=" C ") == "c"
    assert compiled.job(NUVEC_MPI_CORE="c").stderr == ""


def test_forcing_a_missing_c_core_is_an_error_with_the_reason(pure):
    for run in (pure.info, pure.job):
        done = run(check=False, NUVEC_MPI_CORE="c")
        assert done.returncode != 0
        assert NO_COMPILER in done.stdout + done.stderr


def test_an_unknown_core_is_an_error(compiled):
    for run in (compiled.info, compiled.job):
        done = run(check=False, NUVEC_MPI_CORE="rust")
        assert done.returncode != 0
        assert "NUVEC_MPI_CORE is 'rust'; expected one of c, python" in done.stdout + done.stderr


def test_the_notice_is_about_the_ranks_and_not_the_launcher(compiled, pure):
    assert pure.job(compiled.python, compiled.python).stderr == ""
    said = compiled.job(compiled.python, pure.python, compiled.python).stderr
    assert said.count(NOTICE) == 1
    assert "rank 1" in said


def test_on_windows_the_import_says_so(pure):
    program = "import sys; sys.platform = 'win32'; from nuvec_mpi import MPI"
    said = pure.run(pure.python, "-c", program, check=False).stderr
    assert "ImportError: nuvec-mpi: Windows isn't supported yet" in said
