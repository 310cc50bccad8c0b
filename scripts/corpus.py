"""Checks `python_project` on real sdists. `scripts/corpus` runs this in a venv with the tools it needs."""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path

import tomllib


@dataclass(frozen=True)
class Sdist:
    file: str
    sha256: str
    builds_with: str
    smoke_test: str
    edited: str | None = None
    modules: list[str] | None = None
    is_released: bool = False
    also_for: list[str] | None = None

    @property
    def name(self) -> str:
        return self.file.rsplit("-", 1)[0]


SDISTS = [Sdist(**it) for it in tomllib.loads(Path(__file__).with_suffix(".toml").read_text())["sdist"]]

COLUMNS = ["sdist", "builds with", "tag", "first build", "smoke test", "native modules", "auditwheel"]
COLUMNS += ["abi3audit", "twine", "same bytes", "after an edit"]
OTHER_COLUMNS = ["sdist", "builds with", "tag", "first build", "smoke test", "auditwheel"]
RELEASE_COLUMNS = ["sdist", "wheels", "tests", "first release", "twine", "same bytes"]
PROJECTS_OWN = [
    "SKIP",
    "BEFORE_ALL",
    "BEFORE_TEST",
    *(f"TEST_{it}" for it in ["SKIP", "REQUIRES", "EXTRAS", "GROUPS", "SOURCES"]),
]


def run(*command: str | Path, folder: Path, store: Path | None = None) -> subprocess.CompletedProcess[str]:
    variables = {**os.environ, "NO_COLOR": "1", "COLUMNS": "1000", "ENGINE_STORE": str(store or "")}
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, check=True)


def module(*arguments: str | Path, folder: Path) -> str:
    return run(sys.executable, "-m", *arguments, folder=folder).stdout


def twine_findings(wheel: Path) -> set[str]:
    try:
        module("twine", "check", "--strict", wheel, folder=wheel.parent)
    except subprocess.CalledProcessError as error:
        return set(re.findall(r"(?:WARNING|ERROR) +(.*\S)", error.stdout)) or {error.stderr}
    return set()


def native_modules(wheel: Path) -> set[str]:
    """With no ending. The libraries that a repair has bundled are not among them."""
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if name.endswith(".so") and ".libs/" not in name]
    return {re.sub(r"\.[^/]*$", "", name) for name in names}


class Trial:
    """One sdist's way through the checks. Each that fails raises an error."""

    def __init__(self, sdist: Sdist, work: Path) -> None:
        self.sdist, self.store, self.other_store = sdist, work / "store", work / "other store"
        self.home = work / sdist.name
        self.project = self.home / "project"
        self.row = [sdist.file.removesuffix(".tar.gz"), sdist.builds_with]

    def engine(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return run(os.environ["ENGINE"], *arguments, folder=self.project, store=self.store)

    def unpack(self) -> None:
        shutil.rmtree(self.home, ignore_errors=True)
        self.home.mkdir(parents=True)
        fetch = f'fetch_pypi("sdist", "{self.sdist.file}", "{self.sdist.sha256}", unpack = True, strip = 1)'
        (self.home / "sdist.star").write_text(f"default = {fetch}\n")
        unpack = ["realize", "sdist.star", "--no-link", "--out=project"]
        run(os.environ["ENGINE"], *unpack, folder=self.home, store=self.store)

    def release(self) -> None:
        self.unpack()
        started = time.perf_counter()
        self.engine("init")
        said = self.engine("realize", "release", "--out", "dist").stderr
        files = sorted((self.project / "dist").iterdir())
        wheels = [it for it in files if it.suffix == ".whl"]
        verdicts = re.findall(r"(?m)^  cp\S+ +\S+ +[\d.]+ \w+ +(\w+)", said)
        self.row[1:] = [" ".join(it.stem.split("-", 2)[2].split("-many")[0] for it in wheels)]
        self.row += [" ".join(verdicts), f"{time.perf_counter() - started:.0f} s"]
        (verdict,) = {self.twine(wheel) for wheel in wheels}
        found = twine_findings(next(it for it in files if it not in wheels))
        assert found <= twine_findings(wheels[0]), f"error: twine finds in the sdist alone: {found}"
        self.row.append(verdict)
        other = self.home / "another földer"
        shutil.copytree(self.project, other, symlinks=True, copy_function=shutil.copy)
        done = run(
            os.environ["ENGINE"], "realize", "release", "--locked", folder=other, store=self.other_store
        )
        for file in files:
            assert Path(done.stdout.strip(), file.name).read_bytes() == file.read_bytes(), (
                f"error: {file} differs"
            )
        self.row.append("yes")

    def for_other(self, build: str) -> None:
        """engine runs the smoke test, in the place of the project's own tests and system packages."""
        self.unpack()
        started = time.perf_counter()
        self.engine("init")
        os.environ.update({f"CIBW_{it}": "" for it in PROJECTS_OWN}, CIBW_BUILD=build)
        os.environ["CIBW_TEST_COMMAND"] = shlex.join(["python", "-c", self.sdist.smoke_test])
        os.environ["CIBW_ARCHS"] = build.split("linux_")[1]
        self.engine("realize", f"release-{build}", "--out", "dist")
        (wheel,) = (self.project / "dist").glob("*.whl")
        self.row += [wheel.stem.split("-", 2)[2], f"{time.perf_counter() - started:.0f} s", "passes"]
        self.row.append(self.auditwheel(wheel))

    def all(self) -> None:
        self.unpack()
        started = time.perf_counter()
        self.engine("init")
        done = self.engine("realize")
        seconds = time.perf_counter() - started
        print(*re.findall(r"^warning: .*\n", done.stderr, re.MULTILINE), sep="", end="", file=sys.stderr)
        (wheel,) = Path(done.stdout.strip()).glob("*.whl")
        self.row += [wheel.stem.split("-", 2)[2].split(".")[0], f"{seconds:.0f} s"]
        for check in (self.smoke_test, self.modules, self.auditwheel, self.abi3audit, self.twine):
            self.row.append(check(wheel))
        if self.sdist.edited:
            self.row += [self.same_bytes(wheel), self.edit(self.sdist.edited)]

    def smoke_test(self, wheel: Path) -> str:
        if self.sdist.builds_with == "PyTorch":
            return self.smoke_test_beside_pytorch()
        python = self.home / "venv/bin/python"
        module("venv", "--without-pip", "venv", folder=self.home)
        module("pip", "--python", python, "install", "--no-compile", wheel, folder=self.home)
        run(python, "-I", "-c", self.sdist.smoke_test, folder=self.home)
        return "passes"

    def smoke_test_beside_pytorch(self) -> str:
        """The wheel needs the PyTorch that built it. That runs here outside the sandbox, from a copy."""
        definition = (self.project / "engine.star").read_text()
        tools = re.search(r"pinned_tools\([^)]*\)", definition)
        assert tools, definition
        copy = 'cp -a /engine/tools/. "$out"'
        (self.project / "tools.star").write_text(
            f"default = derivation('copy', {copy!r}, tools = [{tools[0]}])"
        )
        prefix = Path(self.engine("realize", "tools.star", "--no-link").stdout.strip())
        site = self.home / "site"
        install = ["install", "--no-compile", "--target", site, *self.project.glob("result/*.whl")]
        module("pip", *map(str, install), folder=self.home)
        code = f"import sys; sys.path.append({str(site)!r}); {self.sdist.smoke_test}"
        run(prefix / "bin/python3", "-I", "-B", "-c", code, folder=self.home)
        return "passes"

    def modules(self, wheel: Path) -> str:
        expected = set(self.sdist.modules or [])
        if not expected:
            wanted = self.row[0].replace(self.sdist.name + "-", self.sdist.name + "==")
            module(
                "pip", "download", "--no-deps", "--only-binary=:all:", "-dpublished", wanted, folder=self.home
            )
            (published,) = (self.home / "published").glob("*.whl")
            expected = native_modules(published)
        lacking = expected - native_modules(wheel)
        assert not lacking, f"error: the wheel lacks {', '.join(sorted(lacking))}"
        return f"all {len(expected)}"

    def same_bytes(self, wheel: Path) -> str:
        other = self.home / "another földer"
        shutil.copytree(self.project, other, symlinks=True, copy_function=shutil.copy)
        done = run(os.environ["ENGINE"], "realize", "--locked", folder=other, store=self.other_store)
        again = Path(done.stdout.strip(), wheel.name)
        assert again.read_bytes() == wheel.read_bytes(), f"{again} differs from {wheel}"
        return "yes"

    def auditwheel(self, wheel: Path) -> str:
        tags = wheel.stem.rsplit("-", 1)[1].split(".")
        if tags == ["any"]:
            return "pure Python"
        if self.sdist.builds_with == "PyTorch":
            return "not asked: it needs PyTorch's libraries"
        said = module("auditwheel", "show", wheel, folder=self.home)
        tag = re.search(r'platform\s+tag:\s+"(\w+)"', said)
        assert tag and tag[1] in tags, said
        return "agrees"

    def abi3audit(self, wheel: Path) -> str:
        if "abi3" not in wheel.stem.split("-")[-2]:
            return "no claim"
        module("abi3audit", "--strict", wheel, folder=self.home)
        return "agrees"

    def twine(self, wheel: Path) -> str:
        found = twine_findings(wheel)
        if not found:
            return "clean"
        if not (self.home / "pips").exists():
            shutil.copytree(self.project, self.home / "for-pip", ignore=shutil.ignore_patterns("result"))
            module("pip", "wheel", "--no-deps", "--wheel-dir=pips", "./for-pip", folder=self.home)
        (pips,) = (self.home / "pips").glob("*.whl")
        assert found <= twine_findings(pips), f"twine finds in engine's wheel alone: {found}"
        return "as pip's"

    def edit(self, file: str) -> str:
        with (self.project / file).open("a") as source:
            source.write("\n/* edited */\n" if file.endswith((".c", ".cpp", ".rs")) else "\n# edited\n")
        stages = json.loads(self.engine("realize", "--json", "--offline", "--locked").stdout)["stages"]
        (steps,) = [stage["steps"] for stage in stages if stage["name"].endswith("-build")]
        return f"{steps['run']} of {steps['run'] + steps['reused']} steps"


def main() -> int:
    parser = argparse.ArgumentParser(
        "scripts/corpus", description="Builds real sdists, and checks the wheels."
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these sdists")
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="work there, and keep projects and stores"
    )
    parser.add_argument("--release", action="store_true", help="release those that have [tool.cibuildwheel]")
    parser.add_argument(
        "--build", metavar="IDENTIFIER", help="make this build, such as cp311-manylinux_aarch64"
    )
    arguments = parser.parse_args()
    columns = OTHER_COLUMNS if arguments.build else RELEASE_COLUMNS if arguments.release else COLUMNS
    os.environ.setdefault("CIBW_BUILD", "cp312-* cp314-*")
    usual = [it.name for it in SDISTS if it.is_released or not arguments.release]
    if arguments.build:
        usual = [it.name for it in SDISTS if any(kind in arguments.build for kind in it.also_for or [])]
    if unknown := set(arguments.names) - {sdist.name for sdist in SDISTS}:
        parser.error(f"no sdist {min(unknown)}; there are {', '.join(sdist.name for sdist in SDISTS)}")
    work = (arguments.keep or Path(tempfile.mkdtemp(prefix="engine-corpus-"))).resolve()
    rows, has_failed = [columns, ["---"] * len(columns)], False
    try:
        for sdist in SDISTS:
            if sdist.name not in (arguments.names or usual):
                continue
            trial = Trial(sdist, work)
            try:
                if arguments.build:
                    trial.for_other(arguments.build)
                else:
                    (trial.release if arguments.release else trial.all)()
            except (subprocess.CalledProcessError, AssertionError, OSError) as error:
                said = f"{error}\n{getattr(error, 'stderr', '')}"
                print(said, file=sys.stderr)
                causes = re.findall(r"(?im)^(?:[ |]*\w*error\b:? *)(.*)", said) or [said.splitlines()[0]]
                trial.row.append(f"FAILED: {causes[-1][:100]}")
                has_failed = True
            print(", ".join(trial.row), file=sys.stderr)
            rows.append(trial.row + [""] * (len(columns) - len(trial.row)))
    finally:
        if not arguments.keep:
            # A store's folders are read-only.
            subprocess.run(["sh", "-c", 'chmod -R u+w "$0"; rm -rf "$0"', work], check=False)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)), "|")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
