"""Builds the wheel of an unmodified PEP 517 or setup.py project. Its Python half is in `python_project/`."""

_HOME = "/tmp/engine.python"

_START = """\
export PYTHONPATH={home}${{PYTHONPATH:+:$PYTHONPATH}}
cd {directory}
python3 -S {home}/engine_leftovers.py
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

def _script(command, project, job, git, setup):
    files = _python_driver() | {"job.json": json.encode(job)}
    if "label" not in job:
        files.pop("engine_release.py")
    if git:
        files["top"] = ("/build/" + git.top).rstrip("/")
        files["git.json"] = git.facts
    script = "mkdir %s\n" % _HOME
    for name, text in files.items():
        script += "printf %%s %s > %s/%s\n" % (shell_quote(text), _HOME, name)

    # A step that imports two of them is replayed only while their ages are in the same order.
    script += "touch -d @315619200 %s/*\n" % _HOME
    start = "".join([_GIT, _START] if git else [_START]).format(home = _HOME, directory = shell_quote("/build/" + project))
    return script + start + setup + (command + (_CHECK_GIT if git else "")).format(home = _HOME)

def _placed(script, project, directory):
    """Fills in the paths of a release's commands, which stand between single quotes."""
    for name, path in [("{project}", project), ("{package}", (project + "/" + directory).removesuffix("/."))]:
        script = script.replace(name, shell_quote(path)[1:-1])
    return script

def _name(requirement):
    return match(r"^\s*([\w.-]*)", requirement)[0].lower().replace("_", "-").replace(".", "-")

def _constrained(requirements, constraints):
    names = [_name(it) for it in requirements]
    return requirements + [it for it in constraints if _name(it) in names]

# What a release adds to a build. Its `requires` give way to the project's own, and `setup` is a script.
_NO_RELEASE = struct(requires = [], constraints = [], setup = "", job = {})

def _project(name, trees, requires, config_settings, backend, directory, derivation_args, release = _NO_RELEASE):
    """The stage that asks for dynamic requirements, and a function that defines a stage which has them.

    Call that function only when the first stage is realised.
    """
    if "script" in derivation_args:
        fail("`python_project` writes the script itself; use `derivation` for a script of your own")
    stand_in = _wait(name + "-requires", trees)
    if stand_in:
        return stand_in, None
    tools = derivation_args.pop("tools", None)
    if tools == None:
        tools = [host_tools("cc", "c++", "python3")]

    # The build sees none of a venv's packages, so it should not depend on which venv is active.
    tools = _python_back_end_tools(tools)
    system = _python_build_system(trees, directory, backend, requires, tools)
    job = release.job | {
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

    def stage(name, command, scripts, git, python, arguments, place = "", trees = trees, directory = directory, setup = release.setup):
        # The source keeps its place in the work tree, since settings such as `root = ".."` count on it.
        place = git.prefix if git else place
        top = place + "/" if place else ""
        own = [steps] if type(steps) == "string" else list(steps) if type(steps) in ("list", "tuple") else []
        return derivation(
            name = name,
            src = {top + folder: tree for folder, tree in trees.items()},
            script = _script(command, top + directory, job, git, _placed(setup, ("/build/" + place).rstrip("/"), directory)),
            tools = python,
            steps = False if steps == False else own + scripts,
            **arguments
        )

    named = [_name(it) for it in system.requires]
    requirements = _constrained(system.requires + [it for it in release.requires if _name(it) not in named], release.constraints)
    python = pinned_tools(name + "-python", pypi = requirements, python = tools)
    offline = {key: value for key, value in derivation_args.items() if key not in ("network", "output_hash")}
    git = _python_git(trees, directory) if system.asks_git else None
    trial, place = (_TRY_GIT, system.place_in_work_tree) if system.may_ask_git else ("", "")
    asked = stage(name + "-requires", _ASK + trial, ["driver.py"], git, python, offline, place)

    def with_all(stage_name, command, inputs = {}, **changes):
        more = _constrained(_python_unmet(read(asked, "requires.json"), requires), release.constraints)
        if not more:
            packages = python
        elif system.backend.startswith("setuptools.") and not _is_pinned(name + "-python-dynamic"):
            # Only the first toolchain with a Python is asked for conda's packages.
            packages = pinned_tools(name + "-python-more", pypi = requirements + more, python = tools + python[:1])[:1] + python
        else:
            # Other back ends look for packages beside themselves, so all must be in one toolchain.
            packages = pinned_tools(name + "-python-dynamic", pypi = requirements + more, python = tools)

        # The trial cannot tell what a requirement that it lacked would have done.
        asks_git = system.may_ask_git and (more or "asks-git" in files(asked))
        history = None if "trees" in changes else _python_git(trees, directory) if asks_git else git

        # Some setup.py files start Cython by the path of its module.
        command = (_CMAKE if system.has_cmake else "") + command
        arguments = derivation_args | ({"inputs": (derivation_args.get("inputs") or {}) | inputs} if inputs else {})
        return stage(stage_name, command, ["engine_cython.py", "cython.py"], history, packages, arguments, **changes)

    return asked, with_all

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
    trees = src if type(src) == "dict" else {".": src}
    asked, with_all = _project(name, trees, requires, config_settings, backend, directory, derivation_args)
    built = _wait(name + "-build", asked) or with_all(name + "-build", _BUILD)
    return repair_wheel(name = name, wheel = built, external = external, strip = strip, sbom = sbom, manylinux = manylinux)
