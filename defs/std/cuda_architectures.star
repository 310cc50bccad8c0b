"""GPU architectures: the ways in which people write them, and which of them each CUDA version has."""

_UP_TO_HOPPER = ["75", "80", "86", "87", "89", "90", "90a"]
_BEFORE_TURING = ["50", "52", "53", "60", "61", "62", "70", "72"]
_UP_TO_A100 = ["35", "37"] + _BEFORE_TURING + ["75", "80"]

def _with(numbers, suffixes):
    return [number + suffix for number in numbers for suffix in suffixes]

# The first version of each row, what its nvcc has, and the default: data-centre and desktop cards from Volta on.
_VERSIONS = [
    ((13, 4), _UP_TO_HOPPER + ["88"] + _with(["100", "103", "107", "110", "120", "121"], ["", "a", "f"]), "7.5 8.0 8.6 9.0 10.0 12.0+PTX"),
    ((13, 0), _UP_TO_HOPPER + ["88"] + _with(["100", "103", "110", "120", "121"], ["", "a", "f"]), "7.5 8.0 8.6 9.0 10.0 12.0+PTX"),
    ((12, 9), _BEFORE_TURING + _UP_TO_HOPPER + _with(["100", "101", "103", "120", "121"], ["", "a", "f"]), "7.0 7.5 8.0 8.6 9.0 10.0 12.0+PTX"),
    ((12, 8), _BEFORE_TURING + _UP_TO_HOPPER + _with(["100", "101", "120"], ["", "a"]), "7.0 7.5 8.0 8.6 9.0 10.0 12.0+PTX"),
    ((12, 0), _BEFORE_TURING + _UP_TO_HOPPER, "7.0 7.5 8.0 8.6 9.0+PTX"),
    ((11, 8), _UP_TO_A100 + ["86", "87", "89", "90"], "7.0 7.5 8.0 8.6 9.0+PTX"),
    ((11, 4), _UP_TO_A100 + ["86", "87"], "7.0 7.5 8.0 8.6+PTX"),
    ((11, 1), _UP_TO_A100 + ["86"], "7.0 7.5 8.0 8.6+PTX"),
    ((11, 0), _UP_TO_A100, "7.0 7.5 8.0+PTX"),
]

# PyTorch's names for generations.
_GENERATIONS = {
    "kepler": "3.5+PTX",
    "kepler+tesla": "3.7",
    "maxwell": "5.0 5.2+PTX",
    "maxwell+tegra": "5.3",
    "pascal": "6.0 6.1+PTX",
    "volta": "7.0+PTX",
    "volta+tegra": "7.2",
    "turing": "7.5+PTX",
    "ampere": "8.0 8.6+PTX",
    "ampere+tegra": "8.7",
    "ada": "8.9+PTX",
    "hopper": "9.0+PTX",
    "blackwell": "10.0 10.3 12.0 12.1+PTX",
    "blackwell+tegra": "11.0",
}

# What PyTorch's list refuses, and the items that it takes whose code runs on the same GPUs.
_FOR_TORCH = {
    "88": ["86"],
    "107": ["103"],
    "100f": ["100a", "103a"],
    "101f": ["101a"],
    "103f": ["103a"],
    "110f": ["110a"],
    "120f": ["120a", "121a"],
    "121f": ["121a"],
}

_EXAMPLES = "write them as in \"8.0;8.6+PTX\", \"sm_90\", \"80 86\", \"compute_80\" or \"Ampere\""

def _release(version):
    parts = version.split(".") if type(version) == "string" else []
    if len(parts) not in (2, 3) or not all([part.isdigit() for part in parts]):
        fail("%r is not a CUDA version; write a string such as \"12.9\" or \"12.9.86\"" % (version,))
    release = (int(parts[0]), int(parts[1]))
    if release < _VERSIONS[-1][0]:
        fail("CUDA %s is not supported; use version 11 or later, or take an installed toolkit with `sdk`" % version)
    return release

def _words(architectures):
    words = []
    for item in architectures if type(architectures) in ("list", "tuple") else [architectures]:
        if type(item) not in ("string", "int", "float"):
            fail("an architecture is of type %s; %s" % (type(item), _EXAMPLES))
        words += str(item).replace(";", " ").replace(",", " ").split()
    return words

def _order(name):
    return (int(name.rstrip("af")), name)

def _dotted(name):
    number = name.rstrip("af")
    return number[:-1] + "." + name[len(number) - 1:]

def _parse(word):
    """Gives the name as in `sm_<name>`, whether to make machine code, and whether to keep PTX."""
    text = word.lower()
    if text == "native":
        fail("the architecture `native` depends on this machine's GPU, which a stage cannot see; name it, as in \"8.6\". `nvidia-smi --query-gpu=compute_cap --format=csv` prints it")
    name = text.removesuffix("+ptx")
    wants_ptx = name != text
    if name.startswith("compute_") or name.endswith("-virtual"):
        name, code, ptx = name.removeprefix("compute_").removesuffix("-virtual"), False, True
    elif name.startswith("sm") or name.endswith("-real"):
        name, code, ptx = name.removeprefix("sm").removeprefix("_").removesuffix("-real"), True, wants_ptx
    else:
        # A bare number is CMake's notation, where it stands for both.
        code, ptx = True, wants_ptx or "." not in name
    plain = name.replace(".", "", 1)
    number = plain[:-1] if plain.endswith(("a", "f")) else plain
    if not number.isdigit() or len(number) not in (2, 3) or ("." in name and _dotted(plain) != name):
        fail("%r is not a GPU architecture; %s" % (word, _EXAMPLES))
    return plain, code, ptx

def _generation(word, known):
    """The items that a word stands for. Of a generation, they are those that this CUDA has, if it has any."""
    items = _GENERATIONS.get(word.lower(), word).split()
    had = [item.removesuffix("+PTX") for item in items if _parse(item)[0] in known]
    return had[:-1] + [had[-1] + "+PTX"] if len(items) > 1 and had else items

def _for_torch(names, ptx):
    items = {}
    for name in names:
        for other in _FOR_TORCH.get(name, [name]):
            items[other] = items.get(other) or ptx[name]
    return ";".join([_dotted(name) + ("+PTX" if items[name] else "") for name in sorted(items, key = _order)])

def cuda_architectures(architectures = None, version = "12.9"):
    """An architecture list in the notations of nvcc (`.flags`), CMake (`.cmake`) and PyTorch (`.torch`)."""
    release = _release(version)
    known, default = [row[1:] for row in _VERSIONS if release >= row[0]][0]
    known = sorted(known, key = _order)
    words = _words([] if architectures == None else architectures) or _words(default)

    # What a later major version has is for its nvcc to say.
    is_listed = release[0] <= _VERSIONS[0][0][0]
    is_all = words in (["all"], ["all-major"])
    if is_all:
        if not is_listed:
            fail("engine does not know what `%s` means for CUDA %s; name the architectures that `nvcc --list-gpu-code` prints" % (words[0], version))
        plain = [name for name in known if name.isdigit()]
        names = [name for name in plain if words == ["all"] or name.endswith("0") or name == plain[0]]
        words = ["sm_" + name for name in names] + ["compute_" + [name for name in names if name.endswith("0")][-1]]
    code, ptx = {}, {}
    for word in [item for it in words for item in _generation(it, known)]:
        name, has_code, has_ptx = _parse(word)
        if is_listed and name not in known:
            # conda-forge may not have the very latest version yet, so that is named last.
            others = ["%d.%d" % row[0] for row in _VERSIONS[1:] + _VERSIONS[:1] if name in row[1]]
            remedy = "set `version = \"%s\"`, or " % others[0] if others else ""
            fail("CUDA %s has no architecture %r; %schoose among %s" % (version, word, remedy, ", ".join([_dotted(it) for it in known])))
        code[name] = code.get(name) or has_code
        ptx[name] = ptx.get(name) or has_ptx
    names = sorted(code, key = _order)
    flags = []
    for name in names:
        kinds = (["sm"] if code[name] else []) + (["compute"] if ptx[name] else [])
        flags += ["-gencode=arch=compute_%s,code=%s_%s" % (name, kind, name) for kind in kinds]
    return struct(
        flags = flags,
        cmake = ";".join([name + ("-virtual" if not code[name] else "" if ptx[name] else "-real") for name in names]),

        # PyTorch dropped 10.1, a Tegra that CUDA 13 calls 11.0.
        torch = _for_torch([name for name in names if not (is_all and name == "101")], ptx),
    )
