"""Prints the files that the script in the first argument imports, as JSON, without running it."""

import ast
import importlib.machinery
import json
import os
import re
import site
import sys

SITES = [path for path in [site.getusersitepackages(), *site.getsitepackages()] if path in sys.path]


def imported_names(script: str) -> "set[str]":
    try:
        with open(script, "rb") as file:
            nodes = list(ast.walk(ast.parse(file.read())))
    except (OSError, SyntaxError, ValueError):
        return set()
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    return {name.split(".")[0] for name in names}


def places(name: str, folders: "list[str]") -> "list[str]":
    spec = importlib.machinery.PathFinder.find_spec(name, folders)
    if spec is None:
        return []
    return list(spec.submodule_search_locations or [str(spec.origin)])


def normal(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def lines(path: str) -> "list[str]":
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read().splitlines()
    except OSError:
        return []


def installed() -> "dict[str, tuple[set[str], list[str]]]":
    """Each distribution's top-level files and folders, and the names that it requires."""
    found = {}
    for folder in reversed(SITES):
        for entry in sorted(os.listdir(folder)):
            if entry.endswith(".dist-info"):
                tops = {re.split("[/,]", line)[0] for line in lines(os.path.join(folder, entry, "RECORD"))}
                required = [
                    normal(re.split(r"[^\w.-]", line[15:])[0])
                    for line in lines(os.path.join(folder, entry, "METADATA"))
                    if line.startswith("Requires-Dist: ") and "extra ==" not in line
                ]
                paths = {os.path.join(folder, top) for top in tops - {"", "..", "__pycache__"}}
                if paths:
                    found[normal(entry.split("-")[0])] = (paths, required)
    return found


def with_requirements(modules: "set[str]") -> "set[str]":
    distributions = installed()
    pending = [name for name, (paths, _) in distributions.items() if paths & modules]
    unrecorded = [
        entry.split("-")[0].replace(".egg", "")
        for folder in SITES
        for entry in os.listdir(folder)
        if entry.endswith((".egg-info", ".dist-info"))
    ]
    files = set()
    while pending:
        name = pending.pop()
        if name in distributions:
            paths, required = distributions.pop(name)
            unrecorded = [other for other in unrecorded if normal(other) != name]
            files |= paths
            pending += required
        elif name in map(normal, unrecorded):
            return set(SITES)
    # Without a record of what a module needs, it may need anything.
    return files if modules <= files else set(SITES)


def main() -> None:
    folder = os.path.dirname(sys.argv[1])
    pending = [sys.argv[1]]
    local = set()
    modules = set()
    while pending:
        for name in imported_names(pending.pop()):
            for place in places(name, [folder]):
                if place not in local:
                    local.add(place)
                    inner = [os.path.join(at, file) for at, _, files in os.walk(place) for file in files]
                    pending += [path for path in [place, *inner] if path.endswith(".py")]
            modules.update(places(name, SITES))
    files = with_requirements(modules) if modules else set()
    user = site.getusersitepackages()
    imports = {
        "files": sorted(files | local),
        "searched": [folder, user, *site.getsitepackages()],
        "user_site": user if any(path.startswith(user) for path in files) else None,
    }
    print("\n" + json.dumps(imports))


main()
