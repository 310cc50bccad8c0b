"""Builds a project that has a makefile, or a configure script that writes one."""

_START = """\
flags=({flags}) targets=({targets})
case ${{MAKEFLAGS-}} in *--jobserver-*) jobs= ;; *) jobs=-j$JOBS ;; esac
"""

# Even under `-n`, make runs the lines that mention `$(MAKE)`. As their shell, this runs only `$(shell …)`, whose
# output goes to a pipe.
_IDLE_SHELL = """\
#!/bin/sh
if [ -p /dev/stdout ]; then exec /bin/sh "$@"; fi
"""

# All inputs have one date, so make would take a product from the user's folder for up to date, however old it is.
# This stands in for each make of the build, however it is started, and first removes the products that it knows.
# A file stays if its rule has no prerequisites and starts no make, since it may be a setting or a download.
# One that is only touched may be a source, so it just gets an old date.
_MAKE = """\
#!/bin/bash
real=$(PATH=${PATH//\\/tmp\\/engine.bin:} command -v "${0##*/}") plan=/tmp/engine.plans/$$
"$real" -nBk --trace --eval '%: override SHELL := /tmp/engine.bin/idle' --eval '$(info engine: $(CURDIR))' "$@" -j1 \\
  < /dev/null > $plan 2> /dev/null
awk -F"'" '
  /^engine: / && !folder { folder = substr($0, 9) }
  product && (has_inputs || /(^|[ (;&])g?make /) { print (/^touch / ? "date" : "drop"), product }
  { product = "" }
  /^[^ ]*: (update )?target / && $2 !~ /[Mm]akefile$/ {
    product = ($2 ~ /^\\// ? "" : folder "/") $2
    has_inputs = $3 ~ /due to: / && $3 !~ /due to: (target (does not exist|is .PHONY)|unknown reasons)/
  }' $plan > $plan.products || exit
drop=() date=()
while IFS= read -r line; do
  product=${line#* }
  if [[ $product == /build/* && -e $product && ! -d $product && ! $product -nt /tmp/engine.inputs ]]; then
    if [[ $line == drop* ]]; then drop+=("$product"); else date+=("$product"); fi
  fi
done < $plan.products
if (( ${#drop[@]} )); then rm -f "${drop[@]}" || exit; fi
if (( ${#date[@]} )); then touch -c -d @1 "${date[@]}" || exit; fi
exec -a make "$real" "$@"
"""

# An object whose rule the dry run misses is remade all the same, as older than its source.
_DROP_PRODUCTS = """\
real=$(command -v make || echo make)
mkdir /tmp/engine.bin /tmp/engine.plans
printf %%s %s > /tmp/engine.bin/idle
printf %%s %s > /tmp/engine.bin/make
chmod +x /tmp/engine.bin/*
if [ -f config.status ]; then
  make "${flags[@]}" clean > /dev/null 2>&1 || true
elif command -v make > /dev/null; then
  if command -v gmake > /dev/null; then ln -s make /tmp/engine.bin/gmake; fi
  find . -type f \\( -name '*.[oa]' -o -name '*.[ls]o' \\) ! -newer /tmp/engine.inputs -exec touch -d @1 {} +
  PATH=/tmp/engine.bin:$PATH
fi
""" % (shell_quote(_IDLE_SHELL), shell_quote(_MAKE))

_BUILD = """\
make $jobs "${flags[@]}" "${targets[@]}"
"""

# With DESTDIR, a makefile that has its prefix written in installs too.
_INSTALL = """\
"$real" -n --eval '%: override SHELL := /tmp/engine.bin/idle' "${flags[@]}" install &> /tmp/engine.plans/install || true
if ! grep -q "No rule to make target 'install'" /tmp/engine.plans/install; then
  make "${flags[@]}" install DESTDIR=/tmp/engine.installed
  for prefix in "$out" /usr/local /usr ""; do
    if [ -d "/tmp/engine.installed$prefix" ]; then
      cp -a "/tmp/engine.installed$prefix/." "$out"
      rm -rf "/tmp/engine.installed$prefix"
      find /tmp/engine.installed -depth -type d -empty -delete 2> /dev/null || true
    fi
  done
  if [ -n "$(ls -A "$out")" ]; then exit; fi
fi
"""

_KEEP_PRODUCTS = """\
find . ! -type d -newer /tmp/engine.inputs ! -name '*.d' ! -name config.log -print0 > /tmp/engine.made
grep -zv '\\.l\\?o$' /tmp/engine.made > /tmp/engine.kept || cp /tmp/engine.made /tmp/engine.kept
if [ ! -s /tmp/engine.kept ]; then
  echo 'make installed nothing and made no file. Say what to build in `targets`.' >&2
  exit 1
fi
xargs -0 cp -a --parents -t "$out" < /tmp/engine.kept
"""

def make_project(
        name,
        src,
        configure: list[str] | None = None,
        autoreconf: bool = False,
        flags: list[str] = [],
        targets: list[str] = [],
        install: bool = True,
        **derivation_args):
    """A stage that runs make at the top of `src`, after `./configure` if that has a list of arguments."""
    if "script" in derivation_args:
        fail("`make_project` writes the script itself; use `derivation` for a script of your own")
    names = ["out"] + list(derivation_args.get("inputs") or {})
    words = lambda texts: " ".join([shell_expand(text, names) for text in texts])
    configures = autoreconf or configure != None
    prefix = [] if configures else ["PREFIX=$out", "prefix=$out"]
    script = _START.format(flags = words(prefix + flags), targets = shell_quote(targets))
    script += "touch -d @$((SOURCE_DATE_EPOCH + 1)) /tmp/engine.inputs\n"
    if autoreconf:
        script += "rm -rf autom4te.cache\nautoreconf --force --install\n"
    if configures:
        script += "rm -f config.cache config.status\nchmod +x configure\n./configure %s\n" % words(["--prefix=$out"] + (configure or []))
    script += _DROP_PRODUCTS + _BUILD + (_INSTALL if install else "") + _KEEP_PRODUCTS
    return derivation(name = name, src = src, script = script, **derivation_args)
