"""Cython modules on NumPy. An optional one is built only if its header, library and run probes pass."""

profile = option("profile", False, help = "Let cProfile see the Cython functions")
linetrace = option("linetrace", False, help = "Let coverage tools see their lines")
annotate = option("annotate", False, help = "Write a page for each module into the stage `translated`")
no_cuda = option("no_cuda", False, env = "NO_CUDA", help = "Use no toolkit; `cuda` imports, and its calls fail")
builds = python_builds(option("builds", [], help = "Release it for these Pythons, such as cp312-*"))

cc = builds[0].tools[1] if builds else host_tools("cc", "c++")
beside = partial(pinned_tools, pypi = ["cython>=3.1,<4", "numpy>=2"])
pythons = {"-" + it.identifier: beside("python-" + it.identifier, python = it.tools[0]) for it in builds} or {"": beside("python")}
cuda = None if no_cuda else find_cuda(home = "CUDA_PATH", search = [])

translated = cythonize(
    name = "translated",
    src = source("src", exclude = ["**/*.py"]),
    tools = pythons.values()[0],
    directives = {"language_level": 3, "profile": profile, "linetrace": linetrace},
    annotate = annotate,
)

def extension(name, end, tools = [], defines = {}, **arguments):
    return python_extension(
        name = name + "-module" + end,
        module = "cython_modules." + name,
        src = pick(translated, "cython_modules", include = [name + ".c", name + "_*.h"]),
        tools = [cc, pythons[end]] + tools,
        includes = ask_python("numpy-include" + end, "numpy.get_include()", imports = "numpy", tools = pythons[end]),
        defines = {"CYTHON_TRACE": linetrace, "CYTHON_TRACE_NOGIL": linetrace} | defines,
        **arguments
    )

def works(name, header, library, flags = [], tools = []):
    """Whether the optional module `name` can be built. If not, a warning says why."""
    ask = partial(probe, flags = flags, tools = [cc] + tools)
    program = read(source("probes/%s.c" % name))
    probes = {
        "%s does not compile" % header: ask(name + "-header", "#include <%s>" % header, link = False),
        "-l%s does not link" % library: ask(name + "-library", "int main(void) {}", libraries = library),
        "probes/%s.c fails" % name: ask(name + "-run", program, libraries = library, run = True),
    }
    for fault, answer in probes.items():
        if not answer.ok:
            warn("cython_modules.%s is left out: %s\n%s" % (name, fault, answer.log.strip()))
            return False
    return True

# The arguments for each module.
modules = {"arrays": {}}

if works("parallel", "omp.h", "gomp", flags = "-fopenmp"):
    modules["parallel"] = dict(flags = "-fopenmp", libraries = "gomp")

if no_cuda:
    modules["cuda"] = dict(defines = {"NO_CUDA": True})
elif not cuda:
    warn("cython_modules.cuda is left out: there is no nvcc; set CUDA_PATH, or put nvcc on PATH")
elif works("cuda", "cuda_runtime.h", "cudart", flags = "-Wl,-rpath,$CUDA_HOME/lib64", tools = cuda):
    modules["cuda"] = dict(tools = cuda, libraries = "cudart")

def checked(end):
    contents = [source("src", include = ["**/*.py"])] + [extension(name, end, **it) for name, it in modules.items()]
    return check_wheel(
        name = "check" + end,
        wheel = wheel("wheel" + end, {".": contents}, python = pythons[end], manylinux = "2_28" if builds else None),
        src = source("check_modules.py"),
        script = "python check_modules.py " + " ".join(modules.keys()),
    )

wheels = [checked(end) for end in pythons]
default = derivation("release", src = wheels, tools = cc, script = "cp *.whl $out") if builds else wheels[0]
