"""Putting text into a script, so that it stays text."""

def shell_quote(text):
    """Gives one shell word that stands for exactly `text`, or a word for each item of a list."""
    if type(text) in ("list", "tuple"):
        return " ".join([shell_quote(item) for item in text])
    return "'" + str(text).replace("'", "'\\''") + "'"

def _leading_name(text):
    for at, letter in enumerate(text.elems()):
        if not (letter.isalnum() or letter == "_"):
            return text[:at]
    return text

def shell_expand(text, names):
    """Like `shell_quote`, but `$NAME` and `${NAME}` stand for the variable if `names` has it."""
    pieces = text.split("$")
    word = ""
    literal = pieces[0]
    for piece in pieces[1:]:
        if piece.startswith("{") and "}" in piece:
            name, rest = piece[1:].split("}", 1)
        else:
            name = _leading_name(piece)
            rest = piece[len(name):]
        if name in names:
            word += (shell_quote(literal) if literal else "") + '"${%s}"' % name
            literal = rest
        else:
            literal += "$" + piece
    return word + (shell_quote(literal) if literal or not word else "")
