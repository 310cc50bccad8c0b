"""Every wheel of a project, tested, and its sdist. This text follows python_project.star in one module."""

# Starts a compiler so that it cannot tell one Python's build from another's, unless it reads a header that differs.
# Its step is then replayed for all of them. Headers are copied, since a link's target would be an input.
_LAUNCHER = """\
shared=/tmp/engine.include
share() {{
  place=$1
  [[ $place == {pythons}*/* && $place != *..* ]] || return 0
  local top=${{place#/engine/}} kind=python
  [[ ${{top%%/*}} == *-python* ]] && kind=packages
  [[ ${{top%%/*}} == *-python-* ]] && kind=more
  local inner=/${{top#*/}}
  inner=${{inner//\\/python3.+([0-9t])/\\/python}}
  local copy=$shared/$kind${{inner//\\//-}}
  if [ -d "$place" ] && [ ! -d "$copy" ]; then
    mkdir -p $shared && cp -RL --preserve=timestamps --no-preserve=mode "$place" "$copy.$$" || exit
    mv -T "$copy.$$" "$copy" 2> /dev/null || [ -d "$copy" ] || exit
  fi
  place=$copy
}}
words=() previous=
for word in "$@"; do
  case $previous:$word in
    -I:* | -isystem:* | -idirafter:*) share "$word"; words+=("$place") ;;
    *) if [[ $word == -I?* ]]; then share "${{word#-I}}"; word=-I$place; fi; words+=("$word") ;;
  esac
  [ "$word" != -c ] || unset LIBRARY_PATH
  previous=$word
done
set -f
IFS=:
for name in C_INCLUDE_PATH CPLUS_INCLUDE_PATH; do
  folders=()
  for folder in ${{!name}}; do share "$folder"; folders+=("$place"); done
  [ -z "${{!name}}" ] || export "$name=${{folders[*]}}"
done
folders=()
for folder in $PATH; do
  case $folder in {pythons}* | {own}/bin | /inputs/.bin) ;; *) folders+=("$folder") ;; esac
done
PATH=${{folders[*]}} CONDA_PREFIX={prefix} exec "${{words[@]}}"
"""

_LAUNCHERS = """\
mkdir -p "$out/bin" "$out/libexec" "$out/etc/engine"
launcher() {{ printf '#!/bin/bash\\nshopt -s extglob\\nset -- %s "$@"\\n%s' "$2" {launcher} > "$1"; chmod +x "$1"; }}
launcher "$out/libexec/launch" ""
echo "ENGINE_LAUNCHER=$out/libexec/launch" > "$out/etc/engine/variables"
for name in cc c++ gcc g++ clang clang++; do
  if real=$(command -v $name); then launcher "$out/bin/$name" "$real"; fi
done
"""

# The name of setuptools' folder for objects would have Python's version.
_SETUP = """\
printf '[build]\\nbuild_temp = build/temp.linux-%s\\n' "$(uname -m)" > /tmp/engine.distutils.cfg
export DIST_EXTRA_CONFIG=/tmp/engine.distutils.cfg
"""

_SHOW = "export {name}={folder}${{{name}:+:${name}}}\n"

# The usual test imports each top-level module that has native code, or else each that is public.
_IMPORT = """\
import glob, importlib, re, zipfile
names = [re.sub(r"^[^/]*[.]data/(pure|plat)lib/", "", it) for it in zipfile.ZipFile(glob.glob("/tmp/engine.wheel/*.whl")[0]).namelist()]
def tops(ending):
    found = {re.sub(r"([.][^./]+)?[.](so|py)$", "", it.split("/")[0]) for it in names if it.endswith(ending) and not re.match(r"lib[^./]*[.]so$", it)}
    return sorted(filter(str.isidentifier, found))
for name in tops(".so") or [it for it in tops(".py") if not it.startswith(("_", "test"))]:
    print("import", name, flush=True)
    importlib.import_module(name)
"""

_PACK = "python3 {home}/driver.py sdist\n"
_VARIANT = "python3 {home}/driver.py variant\n"
_CHECK_SDIST = 'python3 {home}/driver.py trial\ncp "$ENGINE_SDIST"/* "$out"\n'

# Its list of PyPA's images gives their addresses and digests.
_CIBUILDWHEEL = {
    "file": "cibuildwheel-4.4.0-py3-none-any.whl",
    "sha256": "e774aea3d2b063cf3fc3d2be2234af73418796752e3faa5a43e6103ec32fb9ab",
}

# The conda packages that are made for one Python.
_FOR_PYTHON = r"^(py|torch|numpy|scipy|cython|cupy|jax|tensorflow|triton|paddle|nanobind|mpi4py|libboost-python)"

def _listed(value):
    return list(value) if type(value) in ("list", "tuple") else [] if value == None else [value]

def _exports(assignments):
    return "set +u\nexport %s\nset -u\n" % assignments.replace("\\\n", " ").replace("\n", " ") if assignments.strip() else ""

def _in_project(script):
    return "(cd '{project}' && sh -c %s)\n" % shell_quote(script) if script else ""

def _compilers(conda, tools, manylinux, arch):
    """The conda packages of the toolchain that all Pythons share."""
    named = [_name(spec) for spec in conda]
    subdir = {"x86_64": "linux-64"}.get(arch, "linux-" + arch)
    minor = int((match(r"^2_(\d+)$", manylinux) or ["28"])[0])
    glibc = max([it for it in (17, 28, 34, 39) if it <= max(minor, 17)])
    usual = ["make", "pkg-config"] + ([] if _has_compiler(tools) else ["gxx=14", "sysroot_%s=2.%d" % (subdir, glibc)])
    return conda + [spec for spec in usual if _name(spec) not in named]

def _for(build):
    """What the names of a build's toolchains say of its processor."""
    return "" if build["arch"] == platform.machine else "." + build["arch"]

def _image(name, build, shared):
    """The image of a build, if it has one."""
    if build["platform"] in shared.images:
        return shared.images[build["platform"]]
    reference, usual = build["image"], build["usual_image"]
    if usual:
        wheel = fetch_pypi(name + "-images", unpack = True, **_CIBUILDWHEEL)
        listed = read(wheel, "cibuildwheel/resources/pinned_docker_images.cfg")
        found = match(r"(?m)^\[%s\]$[^\[]*?^%s = (\S+)" % (build["arch"], usual), listed)
        reference = found[0] if found else fail("PyPA has no image %s for %s; name one in `images`" % (usual, build["arch"]))
    if reference and (reference, build["arch"]) not in shared.images:
        title = "%s-%s-%x" % (name, build["platform"], hash(reference) & 0xffff)
        shared.images[(reference, build["arch"])] = image(title, reference, build["arch"])
    return reference and shared.images[(reference, build["arch"])]

def _toolset(name, label, build, arguments, shared):
    """The tools for a build and for its test, and a script that shows the compiler their libraries."""
    conda, tools = _listed(arguments.get("conda")), _listed(arguments.get("tools"))
    root, arch = _image(name, build, shared), build["arch"]
    if root:
        python = _image_for(root, build["abi"], arch)

        # conda's packages are for glibc.
        conda = [] if build["platform"].startswith("musl") else [it for it in conda if not match(_FOR_PYTHON, it)]
        more = [pinned_tools(name + "-more" + _for(build) + ("-" + label if label else ""), conda = conda, arch = arch)] if conda else []
        return [python] + tools + more, python, ""
    is_all = "python" in conda
    own = [spec for spec in conda if (is_all or match(_FOR_PYTHON, spec)) and spec != "python"]
    python_name = "%s-%s%s%s" % (name, build["abi"], _for(build), "-" + label if own and label else "")
    python = pinned_tools(python_name, conda = build["conda"] + own, arch = arch)

    # Builds that need the same packages have one toolchain, named after the first.
    packages = _compilers([spec for spec in conda if spec not in own + ["python"]], tools, build["manylinux"], arch)
    key = tuple([arch] + sorted(packages))
    if key not in shared.names:
        endings = ["", "-" + label if label else "", "-%s%s" % (label + "." if label else "", build["manylinux"])]
        shared.names[key] = [it for it in [name + "-tools" + _for(build) + end for end in endings] if it not in shared.names.values()][0]
    tools_name = shared.names[key]
    compilers = tools + [pinned_tools(tools_name, conda = packages, arch = arch)]
    launcher_name = name + "-cc" + ("-" + label if label and tools else "") + tools_name.removeprefix(name + "-tools").replace("-", ".", 1)
    if launcher_name not in shared.launchers:
        launcher = _LAUNCHER.format(pythons = "/engine/%s-cp3" % name, own = "/engine/" + launcher_name, prefix = "/engine/" + tools_name)
        script = _LAUNCHERS.format(launcher = shell_quote(launcher))
        shared.launchers[launcher_name] = derivation(launcher_name, tools = compilers, script = script, steps = False)

    # A compiler knows only the folder of its own toolchain.
    setup = ""
    for prefix in ([python_name] if own else []) + ([tools_name] if _has_compiler(tools) else []):
        for variable, folder in [("C_INCLUDE_PATH", "include"), ("CPLUS_INCLUDE_PATH", "include"), ("LIBRARY_PATH", "lib")]:
            setup += _SHOW.format(name = variable, folder = "/engine/%s/%s" % (prefix, folder))
    return [shared.launchers[launcher_name], python] + compilers, python, setup

def _checked(name, wheel, build, python, trees, arguments):
    """The stage that tests a wheel, and what to say if it passes."""
    test, own = build["test"], arguments.get("test")
    if test["is_skipped"] or own == "":
        return derivation(name, src = wheel, tools = [python], script = 'cp *.whl "$out"', steps = False), "skipped"
    command = own or test["command"]
    script = _exports(build["environment"]) + _in_project(test["before"]) + "mkdir /tmp/test\n"
    if test["sources"]:
        script += "(cd '{project}' && cp -RL --parents -- %s /tmp/test)\n" % shell_quote(test["sources"])
    script += "cd /tmp/test\n" + _exports(test["environment"])
    script += "sh -c %s\n" % shell_quote(command) if command else "python -c %s\n" % shell_quote(_IMPORT)
    stage = check_wheel(
        name,
        wheel,
        _placed(script, "/build/project", arguments.get("directory", ".")).replace("{wheel}", "/tmp/engine.wheel/*.whl"),
        requires = test["requires"] + _listed(arguments.get("test_requires")),
        python = python,
        src = {"project/" + folder: tree for folder, tree in trees.items()} if command else None,
        env = {"CIBUILDWHEEL": "1"} | build["passed"],
        _extras = test["extras"],
    )
    return stage, "passed" if command else "imported"

def _prepared(name, label, build, tools, setup, trees, arguments):
    """As `_project`. Also gives the script that sets the build's variables."""
    rest = {key: value for key, value in arguments.items() if key not in _OWN_ARGUMENTS}
    env = arguments.get("env") or {}
    setup = _SETUP + setup + _exports(build["environment"])
    setup += "".join(["export %s=%s\n" % (key, shell_quote(value)) for key, value in env.items() if build["environment"]])
    release = struct(
        requires = build["requires"],
        constraints = build["constraints"],
        setup = setup + "".join([_in_project(script) for script in build["before"]]),
        job = {"label": label},
    )
    settings = {key: values[0] if len(values) == 1 else values for key, values in build["config_settings"].items()}
    asked, with_all = _project(
        name,
        trees,
        _listed(arguments.get("requires")),
        settings | (arguments.get("config_settings") or {}),
        arguments.get("backend"),
        arguments.get("directory", "."),
        rest | {"tools": tools, "env": {"CIBUILDWHEEL": "1"} | build["passed"] | env},
        release,
    )
    return struct(asked = asked, with_all = with_all, setup = setup)

# Those that do not go on to `derivation`.
_OWN_ARGUMENTS = "builds test test_requires conda requires config_settings external backend directory strip sbom manylinux".split(" ")

def _variant(name, label, trees, arguments, shared):
    """Adds the parts of one variant to `shared`."""
    given = [key for key, value in arguments.items() if value != None]
    plan = json.decode(_release_plan(trees, arguments.get("directory", "."), arguments.get("builds"), arguments.get("manylinux"), shared.imaged, given))
    shared.left_out.extend([it for it in plan["left_out"] if it not in shared.left_out])
    shared.replaced.extend([it for it in plan["replaced"] if it not in shared.replaced])
    by_platform = {}
    for build in plan["builds"]:
        wheels = by_platform.setdefault(build["platform"], [])
        title = build["identifier"] + ("-" + label if label else "")
        stem = name + "-" + title
        earlier = wheels if plan["may_share"] else []
        stand_in = earlier and _wait(stem, earlier, is_costly = True)
        if stand_in:
            wheels.append(stand_in)
            shared.parts.append((title, "", stand_in))
            continue
        tools, python, setup = _toolset(name, label, build, arguments, shared)
        suited = [it for it in earlier if _wheel_suits(files(it)[0], build["abi"])]
        if not suited:
            project = _prepared(stem, label, build, tools, setup, trees, arguments)
            shared.projects.append(project)
            wheels.append(repair_wheel(
                name = stem + "-wheel",
                wheel = _wait(stem + "-build", project.asked) or project.with_all(stem + "-build", _VARIANT if label else _BUILD),
                external = build["external"] + _listed(arguments.get("external")),
                strip = arguments.get("strip", build["strip"]),
                sbom = arguments.get("sbom", False),
                manylinux = build["manylinux"],
            ))
        stage, verdict = _checked(stem, (suited or wheels[-1:])[0], build, python, trees, arguments)
        shared.parts.append((title, verdict, stage))

def _sdist(name, project):
    """Its last stage gives the archive if a wheel can be built from that alone."""
    pack = _wait(name + "-pack", project.asked) or project.with_all(name + "-pack", _PACK, setup = project.setup)
    return _wait(name, project.asked) or project.with_all(
        name,
        _CHECK_SDIST,
        trees = {".": pick(pack, "unpacked")},
        directory = ".",
        inputs = {"ENGINE_SDIST": pick(pack, "archive")},
    )

def _without_old_releases(tree):
    """`--out dist` would otherwise make one release an input of the next."""
    if type(tree) != "tree":
        return tree
    paths = files(tree)
    old = [folder for folder in ("dist", "wheelhouse") if not [
        it
        for it in paths
        if it.startswith(folder + "/") and not it.endswith((".whl", ".tar.gz"))
    ]]
    return pick(tree, exclude = old)

def _left_out(kinds):
    musl = [it for it in kinds if match(r"\Amusllinux_(x86_64|aarch64)\z", it)]
    others = [it for it in kinds if it not in musl]
    parts = ["%s, which engine cannot make" % ", ".join(others)] if others else []
    return "the builds for " + "; and ".join(parts + (["%s, which only a pattern with `musllinux` chooses" % ", ".join(musl)] if musl else []))

def _joined(key, first, second):
    if key in ("tools", "conda", "requires", "test_requires", "external") and first != None:
        return _listed(first) + _listed(second)
    return (first or {}) | second if key in ("env", "config_settings") else second

def python_release(
        name: str,
        src,
        builds: list | tuple | str | None = None,
        test: str | None = None,
        test_requires: list | tuple | str = [],
        variants: dict = {},
        sdist: bool = True,
        conda: list | tuple | str | None = None,
        images: dict = {},
        **python_project_args):
    """A stage with every wheel of the project, each tested, and its sdist."""
    trees = src if type(src) == "dict" else {".": src}
    stand_in = _wait(name, trees, is_release = True)
    if stand_in:
        return stand_in
    trees = {folder: _without_old_releases(tree) for folder, tree in trees.items()}
    common = python_project_args | {"builds": builds, "test": test, "test_requires": test_requires, "conda": conda}
    for key in images:
        if not match(r"\A(many|musl)linux_(x86_64|aarch64)\z", str(key)):
            fail("%r in `images` is no platform; write one such as \"musllinux_x86_64\" or \"manylinux_aarch64\"" % key)
    shared = struct(images = dict(images), imaged = list(images), names = {}, launchers = {}, parts = [], projects = [], left_out = [], replaced = [])
    for label, more in (variants or {None: {}}).items():
        if variants and (type(label) != "string" or not match(r"\A[a-z0-9]+(?:\.[a-z0-9]+)*\z", label)):
            fail("the variant %r cannot be a local version; use small letters, digits and dots, as in \"cu129.torch2.10\"" % label)
        if type(more) != "dict":
            fail("the variant `%s` must be a dict of arguments, such as {\"env\": {\"CFLAGS\": \"-O3\"}}" % label)
        _variant(name, label, trees, common | {key: _joined(key, common.get(key), value) for key, value in more.items()}, shared)
    if shared.left_out:
        _release_leaves_out(name, _left_out(shared.left_out))
    for command in shared.replaced:
        _release_leaves_out(name, "`%s`, since `conda` is given" % command)
    if sdist:
        shared.parts.append(("sdist", "built", _sdist(name + "-sdist", shared.projects[0])))
    return _release_folder(name, shared.parts)

def python_builds(builds: list | tuple | str | None = None):
    """For each build of a release, its `identifier`, and the `tools` with its Python and the one compiler."""
    if builds != None and not builds:
        return []
    return [
        struct(identifier = it["identifier"], tools = [
            pinned_tools("builds-" + it["abi"] + _for(it), conda = it["conda"], arch = it["arch"]),
            pinned_tools("builds-tools" + _for(it), conda = _compilers([], [], "2_28", it["arch"]), arch = it["arch"]),
        ])
        for it in json.decode(_release_targets(builds))
    ]
