"""Configures, builds and installs a CMake project."""

# The build folder lies outside /build, where a recursive glob of the project's would find its files.
# All inputs have one date. So CMake must install each file though its place has one as new, and make must not take
# a custom command's product in the source for up to date. Clang writes a header's time into its precompiled form.
_BUILD = """\
if command -v ninja > /dev/null; then generator=Ninja tool=ninja; else generator='Unix Makefiles' tool=make; fi
cmake -S {directory} -B /tmp/engine.cmake -G "$generator" --no-warn-unused-cli {defines}
export CMAKE_INSTALL_ALWAYS=1
notes=/tmp/engine.cmake/CMakeFiles
if [ $tool = make ] && [ -f $notes/CMakeRuleHashes.txt ]; then
  while read -r _ product; do
    if [[ $product == /build/* && -f $product ]]; then touch -d @1 "$product"; fi
  done < $notes/CMakeRuleHashes.txt
fi
if [ -f $notes/TargetDirectories.txt ]; then
  while IFS= read -r folder; do
    headers=("$folder"/cmake_pch.*)
    if [ -f "${{headers[0]}}" ]; then touch -d @315619200 "${{headers[@]}}"; fi
  done < $notes/TargetDirectories.txt
fi
case ${{MAKEFLAGS-}} in *--jobserver-*) jobs= ;; *) jobs=-j$JOBS ;; esac
"$tool" -C /tmp/engine.cmake $jobs {targets}
"""

_INSTALL = """\
cmake --install /tmp/engine.cmake
shopt -s nullglob dotglob
installed=("$out"/*)
if [ ${#installed[@]} = 0 ]; then
  echo 'The project installs nothing. Add an install() rule, or pass `install = False`.' >&2
  exit 1
fi
"""

# CMake's own files hold times and orders that differ between runs.
_KEEP_PRODUCTS = """\
cd /tmp/engine.cmake
find . -name CMakeFiles -prune -exec rm -r {} +
find . \\( -name cmake_install.cmake -o -name Makefile \\) -delete
rm -f CMakeCache.txt build.ninja .ninja_deps .ninja_log
cp -a . "$out"
"""

def _text(name, value):
    if type(value) == "bool":
        return "ON" if value else "OFF"
    if type(value) in ("list", "tuple"):
        return ";".join([_text(name, item) for item in value])
    if type(value) in ("string", "int"):
        return str(value)
    fail("the define `%s` is of type %s; give a string, number, bool or list. For a tree, put it in `inputs` and write \"$NAME\"" % (name, type(value)))

def cmake(
        name,
        src,
        defines: dict = {},
        build_type: str = "Release",
        targets: list[str] = [],
        install: bool = True,
        directory: str = ".",
        **derivation_args):
    """A stage that builds the project whose CMakeLists.txt is in `directory` of `src`."""
    if "script" in derivation_args:
        fail("`cmake` writes the script itself; use `derivation` for a script of your own")
    settings = {"CMAKE_BUILD_TYPE": build_type, "CMAKE_INSTALL_PREFIX": "$out", "CMAKE_INSTALL_LIBDIR:PATH": "lib"}
    if not install:
        settings["CMAKE_BUILD_RPATH_USE_ORIGIN"] = True
    settings.update(defines)
    names = ["out"] + list(derivation_args.get("inputs") or {})
    script = _BUILD.format(
        directory = shell_quote("/build/" + directory),
        defines = " ".join([shell_expand("-D%s=%s" % (key, _text(key, settings[key])), names) for key in settings]),
        targets = shell_quote(targets),
    )
    return derivation(name = name, src = src, script = script + (_INSTALL if install else _KEEP_PRODUCTS), **derivation_args)
