"""Compiles a list of C, C++ and CUDA files into one shared library, as setuptools' `Extension` does."""

_LANGUAGES = {"c": "c", "cc": "c++", "cpp": "c++", "cxx": "c++", "C": "c++", "cu": "cuda"}

_START = """\
sources=({sources})
if [ ${{#sources[@]}} = 0 ]; then
  mapfile -d '' sources < <(find . -xtype f \\( {patterns} \\) -printf '%P\\0' | LC_ALL=C sort -z)
fi
if [ ${{#sources[@]}} = 0 ]; then
  echo 'There is no C, C++ or CUDA file in `src`.' >&2
  exit 1
fi
"""

# $CC and its kin may hold flags. No command names $out, so stages of different names share objects.
# No compiler reads the two lists of architectures, but as variables they would be in the key of every step.
# nvcc cuts a -D or -I at its commas and lets a shell expand the rest, so these go to its preprocessor in a file.
_COMPILE = """\
unset CUDAARCHS TORCH_CUDA_ARCH_LIST
if [[ "${{sources[*]}} " = *'.cu '* ]]; then
  printf '%s\\0' {common} | LC_ALL=C sed -z 's/[^[:alnum:]]/\\\\&/g' | tr '\\0' '\\n' > /tmp/engine.preprocessor-flags
fi
cat > /tmp/engine.compile <<'{end}'
set -euf
object=/tmp/engine.objects/$1.o
mkdir -p "${{object%/*}}"
common=({common})
last=(${{CUDA_HOME:+"-I$CUDA_HOME/include"}} -c "./$1" -o "$object")
case $1 in
  *.c) exec ${{CC:-cc}} -fPIC -O2 {flags} "${{common[@]}}" "${{last[@]}}" ;;
  *.cu) exec ${{CUDACXX:-nvcc}} -Xcompiler -fPIC,@/tmp/engine.preprocessor-flags -O2 {cuda_flags} "${{last[@]}}" ;;
  *) exec ${{CXX:-c++}} -fPIC -O2 {flags} "${{common[@]}}" "${{last[@]}}" ;;
esac
{end}
printf '%s\\0' "${{sources[@]}}" | xargs -0 -n 1 -P "$JOBS" bash /tmp/engine.compile || exit 1
"""

_GATHER = """\
set -f
linker=${{CC:-cc}} objects=() kernels=() runtime=()
for source in "${{sources[@]}}"; do
  objects+=("/tmp/engine.objects/$source.o")
  case $source in *.c) ;; *) linker=${{CXX:-c++}} ;; esac
  case $source in *.cu) kernels+=("/tmp/engine.objects/$source.o") runtime=({cuda_runtime}) ;; esac
done
"""

# Without this, relocatable device code links with no complaint, and the library then fails to load.
_LINK_DEVICE_CODE = """\
if [ ${{#kernels[@]}} != 0 ]; then
  ${{CUDACXX:-nvcc}} -Xcompiler -fPIC {cuda_flags} -dlink "${{kernels[@]}}" -o /tmp/engine.device-code.o
  objects+=(/tmp/engine.device-code.o) runtime=(-lcudadevrt "${{runtime[@]}}")
fi
"""

_LINK = """\
file={file}
mkdir -p "$(dirname "$out/$file")"
$linker -shared "${{objects[@]}}" {link} ${{CUDA_HOME:+"-L$CUDA_HOME/lib64"}} "${{runtime[@]}}" -o "$out/$file"
"""

# Before glibc 2.34, these are not part of libc.
_STATIC_RUNTIME = "-lcudart_static -ldl -lrt -lpthread"

_ASK_PYTHON = """\
{ read -r python_include; read -r python_suffix; } < <(python3 -c 'import sysconfig as s
print(s.get_path("include"), s.get_config_var("EXT_SUFFIX"), sep="\\n")')
export python_include
"""

def _words(argument, value):
    words = list(value) if type(value) in ("list", "tuple") else [value]
    for word in words:
        if type(word) != "string":
            fail("each item of `%s` must be a string, but one is of type %s. For a tree, put it in `inputs` and write \"$NAME\"" % (argument, type(word)))
    return words

def _defines(defines):
    if type(defines) != "dict":
        return ["-D" + word for word in _words("defines", defines)]
    kept = {name: value for name, value in defines.items() if value != False and value != None}
    return ["-D" + name if value == True else "-D%s=%s" % (name, value) for name, value in kept.items()]

def _is_inside(path):
    return not path.startswith("/") and ".." not in path.split("/")

def _is_relocatable(cuda_flags):
    return match(r" (?:-rdc|--relocatable-device-code)[= ]true ", " %s " % " ".join(cuda_flags)) != None

def _library(
        name,
        src,
        file,
        start,
        own_flags,
        sources = [],
        includes = [],
        defines = {},
        flags = [],
        cuda_flags = [],
        link_flags = [],
        libraries = [],
        run_paths = [],
        **derivation_args):
    if "script" in derivation_args:
        fail("this function writes the script itself; use `derivation` for a script of your own")
    sources, libraries = _words("sources", sources), _words("libraries", libraries)
    cuda_flags = _words("cuda_flags", cuda_flags)
    for path in sources:
        if path.rsplit(".", 1)[-1] not in _LANGUAGES or not _is_inside(path):
            fail("`sources` has %r; name C, C++ or CUDA files by their paths in `src`" % path)
    names = list(derivation_args.get("inputs") or {}) + ["CUDA_HOME"]
    expand = lambda words: " ".join([shell_expand(word, names) for word in words])
    link = _words("link_flags", link_flags) + ["-l" + library for library in libraries]
    for path in _words("run_paths", run_paths):
        link += ["-Xlinker", "-rpath", "-Xlinker", path]
    parts = {
        "common": " ".join([own_flags, expand(["-I" + it for it in _words("includes", includes)] + _defines(defines))]),
        "flags": expand(_words("flags", flags)),
        "cuda_flags": expand(cuda_flags),
    }

    # No line of the user's text is as long as this one.
    end = "END" + "_" * max([len(part) for part in parts.values() if "\n" in part] + [0])
    script = start + _START.format(
        sources = shell_quote(list({path: None for path in sources})),
        patterns = " -o ".join(["-name '*.%s'" % suffix for suffix in _LANGUAGES]),
    )
    script += _COMPILE.format(end = end, **parts)
    script += _GATHER.format(cuda_runtime = _STATIC_RUNTIME if "cudart_static" in libraries else "-lcudart")
    if _is_relocatable(cuda_flags):
        script += _LINK_DEVICE_CODE.format(cuda_flags = parts["cuda_flags"])
    script += _LINK.format(file = file, link = expand(link))
    return derivation(name = name, src = src, script = script, **derivation_args)

def shared_library(name: str, src, file: str | None = None, link_flags = [], **arguments):
    """A stage with one shared library, `lib<name>.so` unless `file` names it."""
    file = file or "lib%s.so" % name
    if not _is_inside(file) or file.endswith("/"):
        fail("`file` is %r; name the library by a relative path with no `..`, such as \"lib/libops.so\"" % file)
    soname = ["-Xlinker", "-soname", "-Xlinker", file.rsplit("/", 1)[-1]]
    return _library(name, src, shell_quote(file), "", "", link_flags = soname + _words("link_flags", link_flags), **arguments)

def python_extension(name: str, src, module: str | None = None, **arguments):
    """A stage with one extension module for the `python3` of `tools`, at the path that `module` gives."""
    file = shell_quote((module or name).replace(".", "/")) + '"$python_suffix"'
    return _library(name, src, file, _ASK_PYTHON, '"-I$python_include"', **arguments)
