"""Builds the wheel of a requirement that has only an sdist. `sdist.rs` puts `job` before this text."""

def _tool(neighbour):
    if type(neighbour) == "string":
        return [host_tools(neighbour)]
    if "reference" in neighbour:
        found = image(neighbour["name"], neighbour["reference"], job["arch"])
        return [_image_for(found, neighbour["abi"], job["arch"]) if neighbour["abi"] else found]
    python = [tool for other in neighbour["python"] for tool in _tool(other)]
    if neighbour["conda"] or not python:
        return [pinned_tools(neighbour["name"], conda = neighbour["conda"], pypi = neighbour["pypi"], arch = job["arch"])]
    return pinned_tools(neighbour["name"], pypi = neighbour["pypi"], python = python)

def _tools(name, paths):
    is_native = any([path.endswith((".c", ".cc", ".cpp", ".cxx", ".pyx", ".rs")) for path in paths])
    has_rust = any([path.endswith("Cargo.toml") for path in paths])
    if job["conda"]:
        named = [spec.replace(" ", "=").split("=")[0].split("<")[0].split(">")[0] for spec in job["conda"]]
        more = (["gxx"] if is_native else []) + (["rust"] if has_rust else [])
        return [pinned_tools(name + "-tools", conda = job["conda"] + [it for it in more if it not in named], arch = job["arch"])]
    tools = [tool for neighbour in job["python"] for tool in _tool(neighbour)]
    if '"reference":' in json.encode(job["python"]):
        return tools
    if job["arch"] != platform.machine:
        more = (["gxx"] if is_native and not job["has_compiler"] else []) + (["rust"] if has_rust else [])
        return tools + ([pinned_tools(name + "-tools", conda = more, arch = job["arch"])] if more else [])
    programs = (["cc", "c++"] if is_native else []) + (["cargo"] if has_rust else [])
    programs = [it for it in programs if find_program(it) and not (job["has_compiler"] and it != "cargo")]
    return tools + ([host_tools(programs)] if programs else [])

def _wheel(name):
    src = fetch_pypi(name + "-source", file = job["file"], sha256 = job["sha256"], unpack = True, strip = 1)
    return python_project(name = name, src = src, tools = _tools(name, files(src)), without = ["times"])

default = _wheel(job["name"])
