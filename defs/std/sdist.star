"""Builds the wheel of a requirement that has only an sdist. `sdist.rs` puts `job` before this text."""

def _tool(neighbour):
    if type(neighbour) == "string":
        return [host_tools(neighbour)]
    python = [tool for other in neighbour["python"] for tool in _tool(other)]
    if neighbour["conda"] or not python:
        return [pinned_tools(neighbour["name"], conda = neighbour["conda"], pypi = neighbour["pypi"])]
    return pinned_tools(neighbour["name"], pypi = neighbour["pypi"], python = python)

def _tools(name, paths):
    is_native = any([path.endswith((".c", ".cc", ".cpp", ".cxx", ".pyx", ".rs")) for path in paths])
    has_rust = any([path.endswith("Cargo.toml") for path in paths])
    if job["conda"]:
        named = [spec.replace(" ", "=").split("=")[0].split("<")[0].split(">")[0] for spec in job["conda"]]
        more = (["gxx"] if is_native else []) + (["rust"] if has_rust else [])
        return [pinned_tools(name + "-tools", conda = job["conda"] + [it for it in more if it not in named])]
    tools = [tool for neighbour in job["python"] for tool in _tool(neighbour)]
    programs = (["cc", "c++"] if is_native else []) + (["cargo"] if has_rust else [])
    programs = [it for it in programs if find_program(it) and not (job["has_compiler"] and it != "cargo")]
    return tools + ([host_tools(programs)] if programs else [])

def _wheel(name):
    src = fetch_pypi(name + "-source", file = job["file"], sha256 = job["sha256"], unpack = True, strip = 1)
    return python_project(name = name, src = src, tools = _tools(name, files(src)), without = ["times"])

default = _wheel(job["name"])
