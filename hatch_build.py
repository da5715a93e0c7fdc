"""Compile the C core: as hatchling's build hook, or in place with `python hatch_build.py`.

An install never fails for want of the C core. It gets the Python core, and a file that says why,
since pip hides a build's warnings.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent
CORE = Path("nuvec_mpi", "_core")
SOURCES = ROOT / CORE / "c"
#: Read by nuvec_mpi/_core/choice.py.
REASON_FILE = "not_compiled.txt"

#: The limited API has the buffer protocol from 3.11 on, and only on builds with the GIL.
ABI3 = (
    sys.implementation.name == "cpython"
    and sys.version_info >= (3, 11)
    and not sysconfig.get_config_var("Py_GIL_DISABLED")
)
MODULE = "_compiled" + (".abi3.so" if ABI3 else sysconfig.get_config_var("EXT_SUFFIX"))

FLAGS = ["-std=c11", "-O3", "-fPIC", "-fvisibility=hidden", "-pthread", "-D_GNU_SOURCE"]
# A call outside the limited API must fail here, and not when the module is loaded.
FLAGS += ["-Werror=implicit-function-declaration"]
if sys.platform == "darwin":
    FLAGS += ["-D_DARWIN_C_SOURCE"]
    LINK_FLAGS = ["-bundle", "-undefined", "dynamic_lookup"]
else:
    LINK_FLAGS = ["-shared"]
OPTIMIZE: tuple[list[str], ...] = (["-flto=auto", "-fno-plt"], ["-flto"], [])
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]
SANITIZE = ["-g", "-fno-omit-frame-pointer", "-fsanitize=address,undefined"]
SANITIZE += ["-fno-sanitize-recover=all"]
#: Reductions must give numpy's bits, so these are dropped from the user's flags.
INEXACT = {"-Ofast", "-ffast-math", "-ffinite-math-only", "-funsafe-math-optimizations"}

GET_COMPILER = "install a C compiler (such as the package build-essential or gcc) or set CC to one"
GET_HEADERS = "install Python's headers (such as the package python3-dev or python3-devel)"


class BuildError(Exception):
    """Why there is no C core and how to get it, in one line, with the compiler's output."""

    def __init__(self, problem: str, remedy: str = "", output: str = "") -> None:
        # Without these options pip would keep this build, or take it from its cache.
        reinstall = "reinstall nuvec-mpi with pip's --force-reinstall --no-cache-dir"
        advice = f"; to get the compiled core, {remedy}, then {reinstall}" if remedy else ""
        super().__init__(problem + advice)
        self.output = output


def _words(*variables: str) -> list[str]:
    words = [word for name in variables for word in shlex.split(os.environ.get(name, ""))]
    return [word for word in words if word not in INEXACT]


def _find_compiler() -> list[str]:
    if sys.platform == "win32":
        raise BuildError("Windows isn't supported yet")
    chosen = _words("CC")
    # The compiler that built this Python need not be on this machine.
    usual = [shlex.split(sysconfig.get_config_var("CC") or "cc"), ["cc"], ["gcc"], ["clang"]]
    candidates = [chosen] if chosen else usual
    for command in candidates:
        if shutil.which(command[0]):
            return command
    problem = f"the C compiler {candidates[0][0]} was not found when nuvec-mpi was installed"
    raise BuildError(problem, GET_COMPILER)


def _first_error(output: str) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    return next((line for line in lines if "error" in line), lines[0])[:300]


class Compiler:
    """The compiler and its flags. CPPFLAGS, CFLAGS and LDFLAGS come after ours."""

    def __init__(self, extra_flags: list[str]) -> None:
        self._command = _find_compiler()
        self._name = self._command[0]
        self._flags = [*FLAGS, *extra_flags, "-iquote", str(SOURCES)]
        self._user_flags = [*_words("ARCHFLAGS", "CPPFLAGS", "CFLAGS"), "-ffp-contract=off"]
        self._link_flags = [*LINK_FLAGS, *_words("LDFLAGS"), "-lm"]
        self._python_flags = ["-DPy_LIMITED_API=0x030b0000"] if ABI3 else []
        for folder in dict.fromkeys(map(sysconfig.get_path, ("include", "platinclude"))):
            self._python_flags += ["-isystem", folder]

    def digest(self) -> str:
        """Return a hash of all that the module is made from."""
        digest = hashlib.sha256(repr(vars(self)).encode())
        for path in [Path(__file__), *sorted(SOURCES.rglob("*.[ch]"))]:
            digest.update(path.name.encode() + path.read_bytes())
        return digest.hexdigest()

    def build(self, folder: Path) -> Path:
        """Compile the module in this empty folder, and return its path."""
        optimize = self._probe(folder)
        sources = sorted(SOURCES.rglob("*.c"))
        if not sources:
            raise BuildError(f"{SOURCES} has no C files", "get a complete copy of the source")
        objects = [folder / f"{number}-{path.stem}.o" for number, path in enumerate(sources)]

        def compile_one(source: Path, target: Path) -> str:
            # Only the binding finds Python.h, so that the rest also runs alone under a fuzzer.
            flags = self._python_flags if source.parent.name == "binding" else []
            return self._run([*optimize, *flags], "-c", source, "-o", target)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            errors = "".join(pool.map(compile_one, sources, objects))
        errors = errors or self._run(optimize, *objects, *self._link_flags, "-o", folder / MODULE)
        if errors:
            problem = f"the C compiler {self._name} failed on the core ({_first_error(errors)})"
            raise BuildError(problem, "set CC to a recent gcc or clang", errors)
        return folder / MODULE

    def _probe(self, folder: Path) -> list[str]:
        """Check the compiler and the headers. Return the best of OPTIMIZE that works."""
        source, target = folder / "probe.c", folder / "probe.out"
        source.write_text("#include <stdlib.h>\nvoid probe(void);\nvoid probe(void) { abort(); }\n")
        for optimize in OPTIMIZE:
            if not (errors := self._run(optimize, source, *self._link_flags, "-o", target)):
                break
        else:
            problem = f"the C compiler {self._name} did not work ({_first_error(errors)})"
            raise BuildError(problem, GET_COMPILER, errors)
        source.write_text("#include <Python.h>\n")
        if errors := self._run(self._python_flags, "-E", source, "-o", target):
            place = sysconfig.get_path("include")
            problem = f"the header Python.h was not found in {place} when nuvec-mpi was installed"
            raise BuildError(problem, GET_HEADERS, errors)
        return optimize

    def _run(self, flags: list[str], *arguments: str | Path) -> str:
        """Run the compiler. Return its output if it failed, and otherwise an empty string."""
        command = [*self._command, *self._flags, *flags, *self._user_flags, *arguments]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        except OSError as error:
            return f"{error}\n"
        output = done.stdout + done.stderr
        if done.returncode:
            return output if output.strip() else f"exit code {done.returncode}\n"
        sys.stderr.write(output)
        return ""


def _replace(path: Path, content: bytes) -> None:
    """Write a file in one step: other environments share the tree, and may have it loaded."""
    partial = path.with_name(f"{path.name}.{os.getpid()}")
    partial.write_bytes(content)
    partial.replace(path)


def build_into(folder: Path, extra_flags: list[str]) -> None:
    """Bring the module in this folder up to date, or leave the reason there and raise."""
    module, digest_file = folder / MODULE, folder / f"{MODULE}.digest"
    try:
        compiler = Compiler(extra_flags)
        digest = compiler.digest().encode()
        if not (module.exists() and digest_file.exists() and digest_file.read_bytes() == digest):
            with tempfile.TemporaryDirectory() as scratch:
                _replace(module, compiler.build(Path(scratch)).read_bytes())
            _replace(digest_file, digest)
    except BuildError as error:
        # An older module might not fit today's Python code.
        module.unlink(missing_ok=True)
        _replace(folder / REASON_FILE, f"{error}\n".encode(errors="replace"))
        print(f"{error.output}nuvec-mpi has no compiled core: {error}", file=sys.stderr)
        raise
    (folder / REASON_FILE).unlink(missing_ok=True)


def get_build_hook() -> type:
    """Hatchling calls this. The command below runs without hatchling."""
    from hatchling.builders.hooks.plugin.interface import BuildHookInterface

    class CoreBuildHook(BuildHookInterface[Any]):
        def initialize(self, version: str, build_data: dict[str, Any]) -> None:
            self._scratch = tempfile.TemporaryDirectory()
            editable = version == "editable"
            folder = ROOT / CORE if editable else Path(self._scratch.name)
            try:
                build_into(folder, [])
                product = MODULE
            except BuildError:
                product = REASON_FILE
            if editable:
                return
            build_data["force_include"][str(folder / product)] = (CORE / product).as_posix()
            if product == MODULE:
                tag = self.build_config.builder.get_best_matching_tag()
                build_data["tag"] = f"cp311-abi3-{tag.rpartition('-')[2]}" if ABI3 else tag
                build_data["pure_python"] = False

        def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
            self._scratch.cleanup()

    return CoreBuildHook


def _copy_package(output: Path) -> None:
    """Copy all but the build's products. Those of an earlier copy stay, to be used if current."""
    package = ROOT / CORE.parent
    products = shutil.ignore_patterns("__pycache__", "_compiled*.so*", REASON_FILE)
    shutil.copytree(package, output / package.name, ignore=products, dirs_exist_ok=True)
    for path in (output / package.name).rglob("*.py"):
        if not (ROOT / path.relative_to(output)).exists():
            path.unlink()


def main() -> int:
    parser = argparse.ArgumentParser(description="Compile the C core, unless it is up to date.")
    add = parser.add_argument
    add("--strict", action="store_true", help="turn warnings on, and make them errors")
    add("--sanitize", action="store_true", help="build with ASan and UBSan")
    add("--output", type=Path, metavar="DIR", help="build in a copy of the package, DIR/nuvec_mpi")
    options = parser.parse_args()
    output = (options.output or ROOT).resolve()
    if output != ROOT:
        _copy_package(output)
    flags = (STRICT if options.strict else []) + (SANITIZE if options.sanitize else [])
    try:
        build_into(output / CORE, flags)
    except BuildError:
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
