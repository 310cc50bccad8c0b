"""Asks a compiler what it can do. A "no" is a result and is kept; a fault of the machine fails the stage."""

# The source's suffix, the variable that may name the compiler, and the compiler's usual names.
_LANGUAGES = {
    "c": ("c", "CC", "cc gcc clang"),
    "c++": ("cc", "CXX", "c++ g++ clang++"),
    "cuda": ("cu", "CUDACXX", "nvcc"),
}
_SPELLINGS = {"cxx": "c++", "cpp": "c++", "cu": "cuda"}

# So that a program that never ends cannot stall a run that does not even read it.
_TIMEOUT = 300

_PROGRAM = "/tmp/engine.probe"

# Lines by which a compiler driver, whose own status is then a plain 1, tells of a fault that is not the code's.
# They are anchored, since a diagnostic may quote any words from the code.
_FAULTS = "|".join([
    "^[^ :]+( *: (fatal |internal compiler )?error *| fatal *)?: .*(signal terminated program|terminated with signal|Killed|died due to signal|cannot execute|unable to execute command|error trying to exec|out of memory|memory exhausted|error while loading shared libraries)",
    "^(virtual memory exhausted|LLVM ERROR: out of memory|Catastrophic error: out of memory|Killed$|Segmentation fault|  what\\(\\):  std::bad_alloc)",
    "^[^ ]+: internal compiler error: ",
    "^[^ ]*sh: .*not found$",
    "^[^ ].*: .?(No space left on device|Disk quota exceeded|Cannot allocate memory|Input/output error|Too many open files|Resource temporarily unavailable).?$",
])

_FIND_COMPILER = """\
read -ra compiler <<< "${{{variable}:-}}"
for name in {names}; do
  if [ ${{#compiler[@]}} = 0 ] && command -v "$name" > /dev/null; then compiler=("$name"); fi
done
if [ ${{#compiler[@]}} = 0 ]; then compiler=({usual}); fi
"""

# Output passes through `cat`, which fails on a full disk where a compiler would just say less.
_COMPILE = """\
export TMPDIR=/tmp/engine.probe-files
mkdir "$TMPDIR"
: > "$out/stdout"
give_up() {{
  cat /tmp/engine.probe.log >&2
  echo "The probe has no answer: $1." >&2
  exit "$2"
}}
printf '%s\\n' {code} > _probe.{suffix}
{{ "${{compiler[@]}}" _probe.{suffix} {flags} {cuda} {mode} 2>&1 && echo 0 > /tmp/engine.probe.status || echo $? > /tmp/engine.probe.status; }} | cat > /tmp/engine.probe.log
status=$(< /tmp/engine.probe.status)
if [ "$status" != 0 ]; then
  if (( status == 126 || status == 127 )); then give_up 'the compiler, or a program that it needs, is missing' "$status"; fi
  if (( status > 128 && status <= 192 )); then give_up 'the compiler was killed' "$status"; fi
  if grep -aEq {faults} /tmp/engine.probe.log; then give_up 'the compiler lacked a program, memory or space, or was killed' 1; fi
  echo 'int main(void) {{ return 0; }}' > /tmp/engine.empty.{suffix}
  "${{compiler[@]}}" /tmp/engine.empty.{suffix} {mode} > /tmp/engine.empty.log 2>&1 || {{
    mv /tmp/engine.empty.log /tmp/engine.probe.log
    give_up 'the compiler cannot build even an empty program' 1
  }}
fi
"""

# A crash is the program's own doing, and so an answer. HUP, INT, KILL, TERM, XCPU and XFSZ come from outside.
# The shell's report of a crash holds a process id, so it is left out of the log.
_RUN = """\
if [ "$status" = 0 ]; then
  {{ (exec {program} 2>> /tmp/engine.probe.log) && echo 0 > /tmp/engine.probe.status || echo $? > /tmp/engine.probe.status; }} 2> /dev/null | cat > "$out/stdout"
  status=$(< /tmp/engine.probe.status)
  case $status in
    0) ;;
    129 | 130 | 137 | 143 | 152 | 153) give_up 'its program was killed' "$status" ;;
    *) echo "The program ended with status $status." >> /tmp/engine.probe.log ;;
  esac
fi
"""

# Binding every symbol at once, as ctypes does, shows those that the link left open.
_LOAD = "python3 -c 'import ctypes, sys; ctypes.CDLL(sys.argv[1])' " + _PROGRAM

_NEEDS_PYTHON = """\
python3 -c 'import ctypes' || { echo 'The probe has no answer: `tools` must hold a python3 to load the library.' >&2; exit 1; }
"""

# The names of temporary files are random.
_REPORT = """\
LC_ALL=C sed -E 's|/tmp/engine.probe-files/[[:alnum:]_./-]*|<temporary>|g; s|tmpxft_[0-9a-f_]*|tmpxft|g' /tmp/engine.probe.log > "$out/log"
echo "$status" > "$out/status"
cat "$out/log"
"""

def _words(argument, value):
    words = list(value) if type(value) in ("list", "tuple") else [value]
    for word in words:
        if type(word) != "string":
            fail("each item of `%s` must be a string, but one is of type %s. For a tree, put it in `inputs` and write \"$NAME\"" % (argument, type(word)))
    return words

def probe(
        name,
        code: str,
        language: str = "c",
        flags: list | tuple | str = [],
        libraries: list | tuple | str = [],
        run: bool = False,
        link: bool = True,
        shared: bool = False,
        **derivation_args):
    """Whether `code` compiles, links and, with `run`, ends with status 0: `.ok`, `.stdout` and `.log`."""
    known = _SPELLINGS.get(language.lower(), language.lower())
    if known not in _LANGUAGES:
        fail("`probe` does not know the language %r; use \"c\", \"c++\" or \"cuda\"" % language)
    if "script" in derivation_args:
        fail("`probe` writes the script itself; for a script of your own, use `probe_result(derivation(…))`")
    if not link and (run or libraries or shared):
        fail("`%s` needs a linked program; leave out `link = False`" % ("run" if run else "shared" if shared else "libraries"))
    suffix, variable, names = _LANGUAGES[known]
    words = _words("flags", flags) + ["-l" + library for library in _words("libraries", libraries)]
    inputs = list(derivation_args.get("inputs") or {}) + ["CUDA_HOME"]
    position_independent = "-Xcompiler -fPIC" if known == "cuda" else "-fPIC"
    script = _FIND_COMPILER.format(variable = variable, names = names, usual = names.split(" ")[0])
    if shared and run:
        script += _NEEDS_PYTHON
    script += _COMPILE.format(
        code = shell_quote(code),
        suffix = suffix,
        flags = " ".join([shell_expand(word, inputs) for word in words]),
        cuda = '${CUDA_HOME:+"-I$CUDA_HOME/include"%s}' % (' "-L$CUDA_HOME/lib64"' if link else ""),
        mode = ("-shared %s -o " % position_independent if shared else "-o " if link else "-c -o ") + _PROGRAM,
        faults = shell_quote(_FAULTS),
    )
    if run:
        script += _RUN.format(program = _LOAD if shared else _PROGRAM)
    return probe_result(derivation(name = name, script = script + _REPORT, **({"timeout": _TIMEOUT} | derivation_args)))

def first_flags(
        name: str,
        candidates: list,
        code: str = "int main(void) { return 0; }",
        flags: list | tuple | str = [],
        required: bool = False,
        **probe_args):
    """The first of the flag sets with which `code` works, as a list, or `None`. All are tried at once."""
    sets = [_words("candidates", candidate) for candidate in candidates]
    common = _words("flags", flags)
    probes = [probe("%s-%d" % (name, at + 1), code, flags = common + words, **probe_args) for at, words in enumerate(sets)]
    for words, result in zip(sets, probes):
        if result.ok:
            return words
    if required:
        # `engine log` cannot show these, since it has to evaluate the definition.
        said = ["\nwith %s:\n  %s" % (" ".join(words) or "no flag", "\n  ".join(result.log.splitlines()[-6:])) for words, result in zip(sets, probes)]
        fail("none of the candidates of `%s` works%s" % (name, "".join(said)))
    return None
