"""Small files that a definition writes or rewrites."""

def write_files(name: str, files: dict[str, str]):
    """A stage that holds these texts, each at its path."""
    script = ""
    for path, text in files.items():
        if path.startswith("/") or [part for part in path.split("/") if part in ("", "..")]:
            fail("`write_files` has the path %r; name a file by a relative path with no `..`" % path)
        if "/" in path:
            script += 'mkdir -p "$out"/%s\n' % shell_quote(path.rsplit("/", 1)[0])
        script += 'printf %%s %s > "$out"/%s\n' % (shell_quote(text), shell_quote(path))
    return derivation(name, script = script or ":", steps = False)

def _escaped(text, special):
    return "".join(["\\n" if letter == "\n" else "\\" + letter if letter in special else letter for letter in text.elems()])

_REPLACE = """\
printf %s {search} > /tmp/engine.search.sed
printf %s {replace} > /tmp/engine.replace.sed
find . -type f -print0 | LC_ALL=C xargs -0r sed -zn -f /tmp/engine.search.sed > /tmp/engine.found
[ -s /tmp/engine.found ] || {{ printf '%s\\n' {complaint} >&2; exit 1; }}
find . -type f -print0 | LC_ALL=C xargs -0r sed -zi -f /tmp/engine.replace.sed
"""

def rewrite(name: str, tree, replacements: dict[str, str]):
    """A stage with the files of `tree`, in which each key in turn has been replaced by its value."""
    script = ""
    for old, new in replacements.items():
        if not old:
            fail("a key of `replacements` is empty")
        pattern = _escaped(old, "\\/.*[]^$")
        script += _REPLACE.format(
            search = shell_quote("/%s/=" % pattern),
            replace = shell_quote("s/%s/%s/g" % (pattern, _escaped(new, "\\/&"))),
            complaint = shell_quote("No file holds %r, so there is nothing to replace." % old),
        )
    return derivation(name, src = tree, script = script + 'cp -a . "$out"\n', steps = False)
