"""Writes a Python module with one function for each op spec: generate.py SPECS_FOLDER OUTPUT_FILE."""

import sys
from pathlib import Path
from typing import Any

import yaml

HEADER = '''\
"""Generated from ops/*.yaml."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._runtime import array, call
'''


def function(name: str, spec: dict[str, Any]) -> str:
    inputs, output, given = spec["inputs"], spec["output"], spec.get("sizes", [])
    parameters = [f"{each}: ArrayLike" for each in inputs] + [f"{each}: int" for each in given]
    sizes = list(dict.fromkeys([size for each in inputs.values() for size in each["shape"]] + given))
    known = ", ".join(f"{size!r}: {size}" for size in given)
    shape = ", ".join(map(str, output["shape"]))
    lines = [
        f"def {name}({', '.join(parameters)}) -> NDArray[np.{output['dtype']}]:",
        repr(spec["doc"]),
        f"sizes: dict[str, int] = {{{known}}}",
        *(
            f"{key} = array({key!r}, {key}, np.{it['dtype']}, {it['shape']}, sizes)"
            for key, it in inputs.items()
        ),
        *(f"{size} = sizes[{size!r}]" for size in sizes if size not in given),
        f"out = np.zeros([{shape}], np.{output['dtype']})",
    ]
    invocation = f"call({name!r}, [{', '.join(inputs)}, out], [{', '.join(sizes)}])"
    lines += [f"return out[: {invocation}]"] if output.get("trim") else [invocation, "return out"]
    return "\n    ".join(lines) + "\n"


def main(specs: Path, module: Path) -> None:
    parts = [HEADER]
    for path in sorted(specs.glob("*.yaml")):
        try:
            parts.append(function(path.stem, yaml.safe_load(path.read_bytes())))
        except KeyError as error:
            sys.exit(f"{path.name}: {error} is missing")
        except yaml.YAMLError as error:
            sys.exit(f"{path.name}: {error}")
    module.write_text("\n\n".join(parts), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
