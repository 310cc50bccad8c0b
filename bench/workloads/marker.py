"""An edit to a C file that no cache has seen, and that shows in what is built from it."""

import secrets


def marked(source: str) -> tuple[str, bytes]:
    """The source with one more function, and the string which that returns."""
    marker = f"edit-{secrets.token_hex(8)}"
    head = "const char *bench_marker(void)"
    return f'{source}\n{head};\n{head} {{ return "{marker}"; }}\n', marker.encode()
