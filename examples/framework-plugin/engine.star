"""TensorFlow ops, built with the flags, compiler and C++ ABI that fit the framework."""

builds = python_builds(option("builds", [], help = "release it for these Pythons, such as cp312-*"))
beside = partial(pinned_tools, pypi = ["tensorflow-cpu==2.22.0"])
pythons = {"-" + it.identifier: beside("tensorflow-" + it.identifier, python = it.tools[0]) for it in builds} or {"": beside("tensorflow")}
tensorflow = pythons.values()[0]
tf_flags, tf_link_flags, tf_folder, tf_compiler = ask_python(
    name = "tensorflow-facts",
    imports = "tensorflow as tf",
    expression = """(tf.sysconfig.get_compile_flags(), tf.sysconfig.get_link_flags(),
                     tf.sysconfig.get_lib(), tf.version.COMPILER_VERSION)""",
    tools = tensorflow,
)

def fitting_compilers():
    """The framework's own kind of compiler, in the nearest version that is installed; or else the other kind."""
    major = int(match(r"\d+", tf_compiler)[0])
    versions = ["-%d" % it for it in sorted(range(9, major + 9), key = lambda it: abs(it - major))] + [""]
    kinds = [("clang", "clang++"), ("gcc", "g++")]
    for c, cxx in kinds if "clang" in tf_compiler.lower() else reversed(kinds):
        for version in versions:
            if find_program(c + version) and find_program(cxx + version):
                return c + version, cxx + version
    fail("there is no compiler to go with TensorFlow's %s; install one, or set CC and CXX" % tf_compiler)

cc = option("cc", "", env = "CC", help = "the C compiler, instead of one that fits TensorFlow's")
cxx = option("cxx", "", env = "CXX", help = "the C++ compiler, likewise")
cc, cxx = (cc or "cc", cxx or "c++") if cc or cxx or builds else fitting_compilers()
compilers = builds[0].tools[1] if builds else host_tools(commands = {"CC": cc, "CXX": cxx})

cuda = find_cuda(home = "TIMERS_CUDA_HOME", include = "TIMERS_CUDA_INCLUDE", lib = "TIMERS_CUDA_LIB") or []
if not cuda:
    warn("no CUDA toolkit was found, so the timers will not wait for a GPU; set TIMERS_CUDA_HOME")

first = partial(first_flags, language = "c++", required = True)
compile_flags = first("compile-flags", [["-fvisibility=hidden", "-fno-plt"], "-fvisibility=hidden", []], tools = compilers)
link_flags = first("link-flags", ["-Wl,--icf=safe", "-Wl,--gc-sections", []], shared = True, tools = compilers)

# With the wrong ABI a library still links. It fails only when it is loaded, for want of a symbol.
tf_flags = [flag for flag in tf_flags if "_GLIBCXX_USE_CXX11_ABI" not in flag]
abi = first(
    name = "abi",
    candidates = ["-D_GLIBCXX_USE_CXX11_ABI=0", "-D_GLIBCXX_USE_CXX11_ABI=1"],
    code = '#include "tsl/platform/host_info.h"\nstd::string host() { return tsl::port::Hostname(); }',
    flags = tf_flags + tf_link_flags + ["-Wl,-rpath," + tf_folder],
    shared = True,
    run = True,
    tools = [compilers, tensorflow],
    env = {"TF_ENABLE_ONEDNN_OPTS": 0},  # Or else loading logs a line with the time in it.
)

timers = cmake(
    name = "timers",
    src = source("timers"),
    tools = [compilers, host_tools("cmake", "ninja"), cuda],
    defines = {"CMAKE_CXX_FLAGS": " ".join(compile_flags + abi), "WITH_CUDA": bool(cuda)},
)

ops = shared_library(
    name = "ops",
    src = source("ops"),
    inputs = {"TIMERS": timers},
    tools = [compilers, tensorflow, cuda],
    includes = "$TIMERS/include",
    flags = compile_flags + tf_flags + abi + ["-DNDEBUG"],
    link_flags = link_flags + tf_link_flags + ["-L$TIMERS/lib"],
    libraries = ["timers"] + (["cudart"] if cuda else []),
    run_paths = "$ORIGIN/../tensorflow",
    memory_per_job = "1G",
)

default = wheel(
    name = "wheel",
    contents = {"tf_timers": [source("python/tf_timers"), ops]},
    external = ["libtensorflow_framework.so*"],
    manylinux = "2_28" if builds else None,
)

# The one wheel serves every Python, so it passes from check to check.
for end, python in pythons.items():
    default = check_wheel("check" + end, default, python = python, src = source("tests"), script = "python check_timers.py")
