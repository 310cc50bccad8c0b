"""Turns each op's page into the YAML that MindSpore's generator reads: docs_to_yaml.py FOLDER PAGE.md..."""

import re
import sys
from pathlib import Path

import yaml


def main(folder: Path, pages: list[Path]) -> None:
    for page in pages:
        title, _, body = page.read_text(encoding="utf-8").partition("\n")
        if title != f"# {page.stem}":
            sys.exit(f"{page}: the first line must be '# {page.stem}'")
        description = re.sub(r"^#+ (.*)\n*", r"\1:\n", body.strip(), flags=re.MULTILINE)
        text = yaml.safe_dump({page.stem: {"description": description + "\n"}})
        (folder / f"{page.stem}_doc.yaml").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(page) for page in sys.argv[2:]])
