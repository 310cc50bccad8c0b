"""A CUDA compiler, pinned or the machine's, whose output is the same bytes on every build."""

# conda's name for the platform, and CUDA's.
_PLATFORMS = {"x86_64": ("linux-64", "x86_64-linux"), "aarch64": ("linux-aarch64", "sbsa-linux")}

# nvcc names its temporary files after its process id, and some symbols after a random number; both reach its output.
_NVCC = """\
#!/bin/bash
nvcc={nvcc} architectures=({architectures}) has_seed={has_seed} threads={threads}
output= previous= mode=link keeps= sources=() added=()
for word in "$@"; do
  case $previous in -o | --output-file) output=$word previous=; continue ;; -Xcompiler | -Xlinker | -Xptxas) previous=; continue ;; esac
  previous=$word
  case $word in
    -o=* | --output-file=*) output=${{word#*=}} ;;
    -arch | -arch=* | --gpu-architecture* | -gencode* | --generate-code* | -code | -code=* | --gpu-code*) architectures=() ;;
    -t | -t[=0-9]* | --threads*) threads= ;;
    -frandom-seed* | --frandom-seed*) has_seed= ;;
    -keep | --keep | -save-temps | --save-temps | -objtemp | --objdir-as-tempdir) keeps=1 ;;
    -c | --compile | -dc | --device-c | -dw | --device-w) mode=object ;;
    -ptx | --ptx | -cubin | --cubin | -optix-ir | --optix-ir | -ltoir | --ltoir) mode=single ;;
    -E | --preprocess | -M | -MM | --generate-dependencies | --generate-nonsystem-dependencies) mode=text ;;
    -V | --version | -h | --help | --list-gpu-* | -arch-ls | -code-ls) exec "$nvcc" "$@" ;;
    -*) ;;
    CMakeCUDACompilerId.cu) mode=single ;;
    *.cu | *.c | *.cc | *.cpp | *.cxx | *.ptx) sources+=("$word") ;;
  esac
done

# These modes take one architecture only, and CMake needs no more to identify the compiler.
case $mode in single | text) architectures=("${{architectures[@]:0:1}}") ;; esac
read -r seed _ < <(printf '%s\\n' "$PWD" "$output" "${{sources[@]}}" | cksum)
added=("${{architectures[@]}}" ${{has_seed:+"--frandom-seed=$seed"}})

# The architectures are compiled side by side, as far as engine lets them start.
[[ $mode = object && " $NVCC_PREPEND_FLAGS $NVCC_APPEND_FLAGS" != *@( -t[\\ =0-9]|--threads)* ]] && added+=(${{threads:+"--threads=$threads"}})

# In a shared folder, the temporary names that one step recorded as free could be taken by another's run.
folder=${{TMPDIR:-/tmp}}/nvcc-$seed
until mkdir "$folder" 2> /dev/null; do
  [ -e "$folder" ] || {{ mkdir -p "$folder" && break; }} || exit
  folder+=_
done

declare -A stems
for source in "${{sources[@]}}"; do
  stem=${{source##*/}}
  stems[${{stem%.*}}.]=1
done
if [ -n "$keeps" ] || [ $mode = text ]; then
  :
elif [ $mode = object ] && [[ $output != /dev/* ]]; then
  added+=(--objdir-as-tempdir)
elif [ ${{#stems[@]}} = ${{#sources[@]}} ]; then
  # The flag above is for objects alone. Elsewhere only kept files have fixed names, which are those of the sources.
  added+=(--keep --keep-dir "$folder")
else
  echo 'nvcc: warning: two sources have one name, so the output differs between builds; compile each with -c' >&2
fi
# In a release, the launcher lets all Pythons share this compile.
TMPDIR=$folder ${{ENGINE_LAUNCHER:+"$ENGINE_LAUNCHER"}} "$nvcc" "${{added[@]}}" "$@"{flags}
status=$?
rm -rf "$folder"
exit $status
"""

# The layout of an installed toolkit, which scripts expect under $CUDA_HOME.
_HOME = """\
mkdir -p "$out/bin" "$out/etc/engine"
printf %s {nvcc} > "$out/bin/nvcc"
chmod +x "$out/bin/nvcc"
ln -s {include} "$out/include"
ln -s {lib} "$out/lib64"
printf '%s\\n' "CUDA_HOME=$out" "CUDA_PATH=$out" "CUDACXX=$out/bin/nvcc" {variables} > "$out/etc/engine/variables"
"""

def _listed(value):
    return [value] if type(value) == "string" else value

def _package(spec):
    for at, letter in enumerate(spec.elems()):
        if not (letter.isalnum() or letter in "._-"):
            return spec[:at]
    return spec

def _home(name, nvcc, include, lib, version, architectures, runtime, flags = []):
    release = [int(part) for part in version.split(".")[:2]]
    has_seed = release >= [12, 9]
    if not has_seed:
        warn("nvcc %s may put random names into a file that defines no public symbol; 12.9 and later are reproducible" % version)
    script = _HOME.format(
        nvcc = shell_quote(_NVCC.format(
            nvcc = shell_quote(nvcc),
            architectures = shell_quote(architectures.flags),
            has_seed = "1" if has_seed else "",
            threads = "$ENGINE_NVCC_THREADS" if release >= [11, 2] else "",
            flags = "".join([" " + shell_quote(flag) for flag in flags]),
        )),
        include = shell_quote(include),
        lib = shell_quote(lib),
        variables = shell_quote(["CUDAARCHS=" + architectures.cmake, "TORCH_CUDA_ARCH_LIST=" + architectures.torch]),
    )
    return derivation(name + "-nvcc", script = script, runtime = runtime, steps = False)

def cuda_tools(
        name: str = "cuda",
        version = "12.9",
        architectures = None,
        conda: list[str] | str = [],
        pypi: list[str] | str = [],
        arch: str | None = None):
    """The `tools` for CUDA code: nvcc, the runtime, a host compiler that fits, CMake and ninja."""
    chosen = cuda_architectures(architectures, version)
    major, minor = [int(part) for part in version.split(".")[:2]]
    if major < 12:
        fail("CUDA %s cannot be pinned; use version 12 or later, or take an installed toolkit with `find_cuda`" % version)
    arch = arch or platform.machine
    if arch not in _PLATFORMS:
        fail("there is no CUDA for %s; `arch` is \"x86_64\" or \"aarch64\"" % arch)
    subdir, target = _PLATFORMS[arch]
    is_cross = arch != platform.machine
    conda = _listed(conda)
    usual = [
        "cuda-nvcc-tools=" + version,
        "cuda-nvcc-dev_" + subdir + ("=" + version if is_cross else ""),
        "cuda-cudart-dev",
        "gxx=14" if is_cross and (major, minor) >= (12, 8) else "gxx=13" if (major, minor) >= (12, 6) else "gxx=12",
        "sysroot_%s=2.28" % subdir,
        "cmake",
        "ninja",
    ]
    named = [_package(spec) for spec in conda]
    pinned = pinned_tools(name, conda = [spec for spec in usual if _package(spec) not in named] + conda, pypi = pypi, arch = arch)
    target = "/engine/%s/targets/%s" % (name, target)
    nvcc = "/engine/%s/%sbin/nvcc" % (name, "native/" if is_cross else "")

    # nvcc looks beside itself, where the other processor's files are not.
    flags = ["-I%s/include" % target, "-L%s/lib" % target, "-L%s/lib/stubs" % target] if is_cross else []
    return [_home(name, nvcc, target + "/include", target + "/lib", version, chosen, [pinned], flags), pinned]

def _version(said):
    return (match(r"release [0-9.]+, V([0-9.]+)", said) or fail("`nvcc --version` names no release:\n" + said))[0]

def cuda_version(tools, name: str = "cuda"):
    """The version of the nvcc among `tools`, as in "12.9.86"."""
    if not tools:
        fail("`cuda_version` got no tools; `find_cuda` gives `None` where there is no toolkit, so test for that first")
    return _version(read(derivation(name + "-version", tools = tools, script = 'nvcc --version > "$out/said"', steps = False), "said"))

_FIND_PARTS = """\
first() {{ for folder in "${{@:2}}"; do if [ -e "$folder/$1" ]; then printf %s "$folder"; return; fi; done; }}
home={home}
first cuda_runtime.h {include} > "$out/cuda_runtime.h"
first libcudart.so {lib} > "$out/libcudart.so"
"$home/bin/nvcc" --version > "$out/said"
"""

def _lacking(folder):
    """A program of the compiler's that is not there. This is asked first, since the folder could be all of /usr."""
    missing = [path for path in ("bin/nvcc", "nvvm/bin/cicc") if not find_program(folder + "/" + path)]
    return missing[0] if missing else None

def _toolkit(name, home, search):
    remedy = "NVIDIA's layout, such as /usr/local/cuda-12.9, or use `cuda_tools`"
    named = sdk(name, env = home, required = False)
    if named and _lacking(named.path):
        fail("%s names %s, which has no %s; name a toolkit in %s" % (" or ".join(home), named.path, _lacking(named.path), remedy))
    if named:
        return named
    nvcc = find_program("nvcc")
    if nvcc:
        folder = nvcc.removesuffix("/bin/nvcc")
        if folder and not _lacking(folder):
            return sdk(name, env = home, search = folder)
        warn("%s is passed over: it is a wrapper, or its toolkit is spread over the system's folders as Debian's is; name one in %s" % (nvcc, remedy))
    for path in search:
        found = sdk(name, env = home, search = path, required = False)
        if found and not _lacking(found.path):
            return found
        if found:
            warn("the CUDA toolkit at %s is passed over, since it has no %s" % (found.path, _lacking(found.path)))
    return None

def find_cuda(
        name: str = "cuda",
        home: list[str] | str = ["CUDA_HOME", "CUDA_PATH"],
        include: list[str] | str = [],
        lib: list[str] | str = [],
        search: list[str] | str = ["/usr/local/cuda"],
        architectures = None):
    """The `tools` for this machine's CUDA toolkit, or `None`. `home`, `include` and `lib` name variables."""
    home, include, lib = _listed(home), _listed(include), _listed(lib)
    toolkit = _toolkit(name, home, _listed(search))
    headers = sdk(name + "-include", env = include, required = False)
    libraries = sdk(name + "-lib", env = lib, required = False)
    if not toolkit:
        if headers or libraries:
            remedy = "set %s" % home[0] if home else "put its nvcc on PATH"
            fail("%s is set, but there is no CUDA toolkit to go with it; %s" % (" or ".join(include if headers else lib), remedy))
        return None
    parts = [it for it in (toolkit, headers, libraries) if it]
    found = derivation(name + "-parts", tools = parts, steps = False, script = _FIND_PARTS.format(
        home = shell_quote(toolkit.path),
        include = shell_quote(headers.path) if headers else '"$home"/include "$home"/targets/*/include',
        lib = shell_quote(libraries.path) if libraries else '"$home"/lib64 "$home"/lib "$home"/targets/*/lib',
    ))
    folders = []
    for file, named, variables in [("cuda_runtime.h", headers, include), ("libcudart.so", libraries, lib)]:
        folders.append(read(found, file))
        if named and not folders[-1]:
            fail("%s names %s, which has no %s; name the folder that holds it" % (" or ".join(variables), named.path, file))
        if not folders[-1]:
            fail("the CUDA toolkit at %s has no %s; install its runtime's development files, or name another toolkit" % (toolkit.path, file))
    version = _version(read(found, "said"))
    flags = (["-I" + headers.path] if headers else []) + (["-L" + libraries.path] if libraries else [])
    chosen = cuda_architectures(architectures, version)
    return [_home(name, toolkit.path + "/bin/nvcc", folders[0], folders[1], version, chosen, parts, flags)] + parts
