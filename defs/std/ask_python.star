"""Asks a stage's Python for a value, such as a framework's compiler flags."""

# What the imports print goes to the log, not into the answer.
_PROGRAM = """\
import json, os, sys
names = {}
for module in sys.argv[3:]:
    exec("import " + module, names)
with open(sys.argv[1], "w") as answer:
    json.dump(eval(sys.argv[2], names), answer, default=os.fspath)
"""

def ask_python(name: str, expression: str, imports: list[str] | str = [], **derivation_args):
    """The value of a Python expression, as far as JSON can hold it. It is a stage, and is reused like one."""
    if "script" in derivation_args:
        fail("`ask_python` writes the script itself; use `read` on a `derivation` for a script of your own")
    script = 'python3 -c %s "$out/answer.json" %s %s\n' % (shell_quote(_PROGRAM), shell_quote(expression), shell_quote(imports))
    return json.decode(read(derivation(name, script = script, **derivation_args), "answer.json"))
