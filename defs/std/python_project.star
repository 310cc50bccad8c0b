"""Builds the wheel of an unmodified PEP 517 or setup.py project. Its Python half is in `python_project/`."""

_HOME = "/tmp/engine.python"

_START = """\
export PYTHONPATH={home}${{PYTHONPATH:+:$PYTHONPATH}}
cd {directory}
python3 {home}/engine_leftovers.py
"""

# The question is a step, so it is asked again only if a file that setup.py read has changed.
_ASK = """\
python3 {home}/driver.py requires --quick || {{ status=$?; [ $status = 75 ] && python3 {home}/driver.py requires; }}
"""

# Works out the metadata, and leaves a mark if that starts git. So does a compiler or a build tool, to keep the trial short.
_TRY_GIT = """\
mkdir -p {home}/bin /build/.git
printf '#!/bin/sh\\n: > %s/asks-git\\nexit 1\\n' "$out" > {home}/bin/git
chmod +x {home}/bin/git
for name in cc c++ gcc g++ clang clang++ nvcc make cmake ninja meson; do ln -s git {home}/bin/$name; done
PATH={home}/bin:$PATH python3 {home}/driver.py metadata
"""

_BUILD = "python3 {home}/driver.py wheel\n"

# All inputs have one date, so CMake would not install a file over another.
_CMAKE = "export CMAKE_INSTALL_ALWAYS=1\n"

_TIMES = """\
line %d of the setup.py of `%s` looks at a file's time, but all inputs have one date, so it may take an old product for up to date
hint: keep what it generates out of `src`, with `exclude`
hint: if it does no harm, pass `without = ["times"]`"""

_GIT = """\
mkdir -p {home}/bin
printf '#!/bin/sh\\nexec %s -I -S {home}/engine_git.py "$@"\\n' "$(command -v python3)" > {home}/bin/git
chmod +x {home}/bin/git
PATH={home}/bin:$PATH
git --engine-start
"""

_CHECK_GIT = "{home}/bin/git --engine-end\n"

def _setting(name, value):
    if type(value) in ("list", "tuple"):
        return [_setting(name, item) for item in value]
    if type(value) == "bool":
        return "true" if value else "false"
    if type(value) in ("string", "int"):
        return str(value)
    fail("the setting `%s` in `config_settings` is of type %s; give a string, number, bool or list" % (name, type(value)))

def _script(command, project, job, git):
    files = _python_driver() | {"job.json": json.encode(job)}
    if git:
        files["top"] = ("/build/" + git.top).rstrip("/")
        files["git.json"] = git.facts
    script = "mkdir %s\n" % _HOME
    for name, text in files.items():
        script += "printf %%s %s > %s/%s\n" % (shell_quote(text), _HOME, name)

    # A step that imports two of them is replayed only while their ages are in the same order.
    script += "touch -d @315619200 %s/*\n" % _HOME
    parts = [_GIT, _START, command, _CHECK_GIT] if git else [_START, command]
    return script + "".join(parts).format(home = _HOME, directory = shell_quote("/build/" + project))

def python_project(
        name: str,
        src,
        requires: list | tuple | str = [],
        config_settings: dict = {},
        external: list | tuple | str = [],
        backend: str | None = None,
        directory: str = ".",
        strip: bool = False,
        sbom: bool = False,
        manylinux: str | None = None,
        **derivation_args):
    """A stage with the repaired wheel of the project in `directory` of `src`."""
    if "script" in derivation_args:
        fail("`python_project` writes the script itself; use `derivation` for a script of your own")
    trees = src if type(src) == "dict" else {".": src}
    tools = derivation_args.pop("tools", None)
    if tools == None:
        tools = [host_tools("cc", "c++", "python3")]

    # The build sees none of a venv's packages, so it should not depend on which venv is active.
    tools = _python_outside_venv(tools)
    system = _python_build_system(trees, directory, backend, requires, tools)
    job = {
        "backend": system.backend,
        "backend_path": system.backend_path,
        "has_static_version": system.has_static_version,
        "has_version_tool": system.has_version_tool,
        "config_settings": {key: _setting(key, value) for key, value in config_settings.items()},
    }
    without = derivation_args.get("without") or []
    if system.compares_times and "times" not in ([without] if type(without) == "string" else without):
        warn(_TIMES % (system.compares_times, name))
    steps = derivation_args.pop("steps", None)

    def stage(suffix, command, scripts, git, python, arguments, place = ""):
        # The source keeps its place in the work tree, since settings such as `root = ".."` count on it.
        place = git.prefix if git else place
        top = place + "/" if place else ""
        own = [steps] if type(steps) == "string" else list(steps) if type(steps) in ("list", "tuple") else []
        return derivation(
            name = name + suffix,
            src = {top + folder: tree for folder, tree in trees.items()},
            script = _script(command, top + directory, job, git),
            tools = python,
            steps = False if steps == False else own + scripts,
            **arguments
        )

    requirements = system.requires
    python = pinned_tools(name + "-python", pypi = requirements, python = tools)
    offline = {key: value for key, value in derivation_args.items() if key not in ("network", "output_hash")}
    git = _python_git(trees, directory) if system.asks_git else None
    trial, place = (_TRY_GIT, system.place_in_work_tree) if system.may_ask_git else ("", "")
    asked = stage("-requires", _ASK + trial, ["driver.py"], git, python, offline, place)

    # Back ends look for packages beside themselves, so all must be in one toolchain.
    more = _python_unmet(read(asked, "requires.json"), requires)
    if more:
        requirements = requirements + more
        python = pinned_tools(name + "-python-dynamic", pypi = requirements, python = tools)

    # The trial cannot tell what a requirement that it lacked would have done.
    if system.may_ask_git and (more or "asks-git" in files(asked)):
        git = _python_git(trees, directory)

    # Some setup.py files start Cython by the path of its module.
    built = stage("-build", (_CMAKE if system.has_cmake else "") + _BUILD, ["engine_cython.py", "cython.py"], git, python, derivation_args)
    return repair_wheel(name = name, wheel = built, external = external, strip = strip, sbom = sbom, manylinux = manylinux)
