"""Calls a project's PEP 517 back end, in the project's folder. It runs on Python 3.6 and later.

`requires` writes the build's dynamic requirements to `$out`, and `wheel` the wheel. `metadata` is a trial
of whether the project asks git. A release also has `variant` for a wheel with a label, `sdist`, and `trial`
for a wheel that is not kept. `job.json`, beside this file, names the back end and holds its settings.
"""

import gc
import importlib
import json
import os
import shlex
import shutil
import sys
import zipfile
from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))

# The status by which `requires --quick` asks to be run again without its short cuts.
TRY_IN_FULL = 75


def load_backend(job: "dict[str, Any]") -> Any:
    # As under pip, the project can import its own modules only through `backend-path`.
    sys.path[:1] = [os.path.abspath(folder) for folder in job["backend_path"]]
    module, _, attributes = job["backend"].partition(":")
    try:
        backend = importlib.import_module(module.strip())
    except ImportError as error:
        if error.name != module.strip().split(".")[0]:
            raise
        sys.exit(
            f"The build back end `{job['backend']}` is not installed. Name its package in "
            "`build-system.requires` of pyproject.toml, or in `requires` of python_project."
        )
    for attribute in filter(None, attributes.strip().split(".")):
        backend = getattr(backend, attribute)
    return backend


def settings_of(job: "dict[str, Any]") -> "dict[str, Any] | None":
    settings = dict(job["config_settings"])
    # Newer versions of setuptools split a string in this way, and older ones take only a list.
    for name in ("--global-option", "--build-option"):
        if isinstance(settings.get(name), str):
            settings[name] = shlex.split(settings[name])
    return settings or None


def mentioned(words: "list[bytes]") -> "set[bytes]":
    """Those that are in the project's Python files and settings."""
    found = set()  # type: set[bytes]
    for folder, _, names in os.walk("."):
        for path in [os.path.join(folder, name) for name in names if name.endswith((".py", ".cfg"))]:
            if os.path.exists(path):
                with open(path, "rb") as file:
                    found.update(filter(file.read().replace(b"-", b"_").__contains__, words))
    return found


def cut_setuptools_short(backend: str) -> None:
    """To learn `setup_requires`, it would run setup.py, which may build things, and then `egg_info`."""
    build_meta = sys.modules.get("setuptools.build_meta")
    if build_meta is None or not hasattr(build_meta, "SetupRequirementsError"):
        return

    def stop(*arguments: object, **named: object) -> None:
        raise build_meta.SetupRequirementsError([])

    words = mentioned([b"setup_requires", b"fetch_build_egg"])
    if not words and backend.startswith("setuptools.build_meta"):
        build_meta._BuildMetaBackend.run_setup = build_meta._BuildMetaLegacyBackend.run_setup = stop
    elif b"fetch_build_egg" not in words:
        vars(importlib.import_module("distutils.core"))["setup"] = stop


def installed() -> "list[list[str]]":
    """The name and version of each package, in the order of `sys.path`."""
    found = []
    for folder in filter(lambda it: it.endswith("site-packages") and os.path.isdir(it), sys.path):
        stems = [os.path.splitext(name) for name in os.listdir(folder)]
        found += [stem.split("-")[:2] for stem, end in stems if end in (".dist-info", ".egg-info")]
    return [parts for parts in found if len(parts) == 2]


def write_requirements(job: "dict[str, Any]", is_quick: bool) -> None:
    import engine_cython

    packages = installed()
    hook: Any = getattr(load_backend(job), "get_requires_for_build_wheel", lambda settings: [])
    engine_cython.is_skipped = is_quick
    try:
        if is_quick:
            cut_setuptools_short(job["backend"])
        requires = [str(requirement) for requirement in hook(settings_of(job))]
    except BaseException:
        if is_quick:
            sys.exit(TRY_IN_FULL)
        raise
    with open(os.path.join(os.environ["out"], "requires.json"), "w") as file:  # noqa: SIM112
        json.dump({"requires": sorted(set(requires)), "installed": packages}, file)


def try_metadata(job: "dict[str, Any]") -> None:
    """A project that cannot tell its metadata apart from a build may well ask git there."""
    import engine_cython

    engine_cython.is_skipped = True
    os.mkdir("/tmp/engine.metadata")
    # Its complaints are of no use, since it is given no git and no compiler.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(1, 2)
    try:
        load_backend(job).prepare_metadata_for_build_wheel("/tmp/engine.metadata", settings_of(job))
    except BaseException:
        open(os.path.join(os.environ["out"], "asks-git"), "w").close()  # noqa: SIM112


def report_missing_modules(wheel: str) -> None:
    """`sitecustomize` has noted each extension module that failed. A later try may have built it."""
    if not os.path.exists(os.path.join(HERE, "failed")):
        return
    with zipfile.ZipFile(wheel) as archive:
        built = {os.path.basename(name).split(".")[0] for name in archive.namelist() if name.endswith(".so")}
    with open(os.path.join(HERE, "failed"), encoding="utf-8") as file:
        failed = sorted(set(file.read().split()))
    print("\nengine: a module failed to build:", *failed)
    for name in (name for name in failed if name.split(".")[-1] not in built):
        print(f"engine: gap: {name}: the module `{name}` failed to build, and the wheel was made without it")


def leave_wheels_uncompressed() -> None:
    """engine packs the wheel again, on several threads, and compresses only the files that have changed."""
    original: Any = zipfile.ZipFile.open

    def open_entry(archive: zipfile.ZipFile, name: object, *arguments: object, **named: object) -> Any:
        path = os.path.abspath(str(archive.filename))
        is_wheel = path.startswith("/tmp/engine.dist/") and path.endswith(".whl")
        if is_wheel and isinstance(name, zipfile.ZipInfo) and "w" in (*arguments[:1], named.get("mode")):
            name.compress_type = zipfile.ZIP_STORED
        return original(archive, name, *arguments, **named)

    setattr(zipfile.ZipFile, "open", open_entry)  # noqa: B010


def build(job: "dict[str, Any]", hook: str) -> str:
    # Some back ends work inside the folder that they are given, whose path must not follow the stage's name.
    os.mkdir("/tmp/engine.dist")
    leave_wheels_uncompressed()
    settings = settings_of(job) if hook == "build_wheel" else None
    return os.path.join("/tmp/engine.dist", getattr(load_backend(job), hook)("/tmp/engine.dist", settings))


def write_wheel(job: "dict[str, Any]", has_label: bool) -> None:
    import engine_libraries

    if has_label:
        import engine_release

    out, packages = os.environ["out"], installed()  # noqa: SIM112
    wheel = build(job, "build_wheel")
    engine_libraries.keep(wheel, os.path.join(out, "libraries"))
    report_missing_modules(wheel)
    shutil.move(engine_release.label_wheel(wheel, job["label"], packages) if has_label else wheel, out)


def write_sdist(job: "dict[str, Any]") -> None:
    import engine_release

    # In an unpacked sdist, other back ends read the version from this file. maturin refuses to replace it.
    if job["backend"] == "maturin" and os.path.exists("PKG-INFO"):
        os.remove("PKG-INFO")
    engine_release.repack(build(job, "build_sdist"), os.environ["out"])  # noqa: SIM112


def main() -> None:
    # A back end imports hundreds of modules, among which the collector would search in vain again and again.
    gc.set_threshold(100_000)
    with open(os.path.join(HERE, "job.json"), encoding="utf-8") as file:
        job = json.load(file)
    arguments = sys.argv[1:]
    del sys.argv[1:]
    if arguments[0] == "requires":
        write_requirements(job, "--quick" in arguments)
    elif arguments[0] == "metadata":
        try_metadata(job)
    elif arguments[0] == "sdist":
        write_sdist(job)
    elif arguments[0] == "trial":
        report_missing_modules(build(job, "build_wheel"))
    else:
        write_wheel(job, arguments[0] == "variant")


if __name__ == "__main__":
    main()
