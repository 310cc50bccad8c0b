"""Lets this Python import the packages of the stage's other toolchains, after its own."""

import os
import site
import sys


def main() -> None:
    own = os.path.dirname(__file__)
    # What follows /engine/NAME/ holds Python's version.
    kind = own.split("/")[3:]
    for folder in os.environ.get("ENGINE_PYTHON_SITES", "").split(":"):
        if folder.split("/")[3:] == kind and folder not in sys.path:
            site.addsitedir(folder)


main()
