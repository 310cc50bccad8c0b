"""Builds a project that has a makefile, or a configure script that writes one."""

_START = """\
flags=({flags}) targets=({targets})
case ${{MAKEFLAGS-}} in *--jobserver-*) jobs= ;; *) jobs=-j$JOBS ;; esac
"""

# All inputs have one date, so make would take a product from the user's folder for up to date, however old it is.
# A file whose rule has no prerequisites stays: make never remakes it, and it may be a setting or a download.
_DROP_PRODUCTS = """\
if [ -f config.status ]; then
  make "${flags[@]}" clean > /dev/null 2>&1 || true
else
  for goal in "" install; do
    make -nBkw --trace "${flags[@]}" ${goal:-"${targets[@]}"} 2> /dev/null || true
  done | awk -F"'" '
    /^g?make(\\[[0-9]+\\])?: Entering directory / { folders[++depth] = $2 }
    /^g?make(\\[[0-9]+\\])?: Leaving directory / { depth-- }
    /^[^ ]*: update target / && $3 !~ /due to: (target (does not exist|is .PHONY)|unknown reasons)/ && $2 !~ /[Mm]akefile$/ {
      print ($2 ~ /^\\// ? "" : folders[depth] "/") $2
    }' > /tmp/engine.products
  while IFS= read -r product; do
    if [[ $product == /build/* && ! -d $product && ! $product -nt /tmp/engine.inputs ]]; then rm -f "$product"; fi
  done < /tmp/engine.products
fi
"""

_BUILD = """\
make $jobs "${flags[@]}" "${targets[@]}"
"""

# With DESTDIR, a makefile that has its prefix written in installs too.
_INSTALL = """\
if [[ $(make -n "${flags[@]}" install 2>&1 || true) != *"No rule to make target 'install'"* ]]; then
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
