"""Runs a script on an installed wheel, with nothing of its build in sight."""

# The user's script has a shell of its own, so that its `exit 0` or `trap` cannot keep the wheel from $out.
_CHECK = """\
mv {folder} /tmp/engine.wheel
python3 -I -c {refusals} /tmp/engine.wheel
python3 -I -c {installer} /tmp/engine.wheel /tmp/engine.venv {packages}
VIRTUAL_ENV=/tmp/engine.venv PATH=/tmp/engine.venv/bin:$PATH bash -euo pipefail -c {script} check
chmod -R u+rwX "$out"
find "$out" -mindepth 1 -delete
cp -R /tmp/engine.wheel/. "$out"
"""

def check_wheel(name, wheel, script: str, requires: list[str] = [], python = None, **derivation_args):
    """A stage whose output is `wheel`, if `script` passes where that is installed."""
    extras = derivation_args.pop("_extras", [])
    to_read = _wheel_to_read(wheel, extras)
    stand_in = to_read and _wait(name, to_read, is_costly = True)
    if stand_in:
        return stand_in
    needs = _wheel_needs(wheel, extras)
    if python == None:
        python = pinned_tools(name + "-python", conda = needs.conda, arch = needs.arch) if needs.conda else needs.image or host_tools(needs.program)
    packages = name + "-packages"
    tools = pinned_tools(packages, pypi = needs.requires + requires, python = python)
    own = derivation_args.pop("tools", None) or []
    tools += list(own) if type(own) in ("list", "tuple") else [own]

    # In `inputs`, the wheel would bring its `runtime` along.
    src = derivation_args.pop("src", None)
    src = dict(src) if type(src) == "dict" else {} if src == None else {".": src}
    src[needs.folder] = wheel
    return derivation(
        name = name,
        src = src,
        tools = tools,
        script = _CHECK.format(
            folder = needs.folder,
            refusals = shell_quote(needs.refusals),
            installer = shell_quote(needs.installer),
            packages = shell_quote("/engine/" + packages),
            script = shell_quote(script),
        ),
        **derivation_args
    )
