"""Takes the place of `git` for tools such as setuptools-scm. It runs on Python 3.6 and later.

A source holds no repository, so engine asks the real git beforehand, and this answers from `git.json`.
"""

import fnmatch
import json
import os
import sys
from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
TOP = "/build"


class Unknown(Exception):
    """The facts do not hold the answer."""


def refuse(message: str) -> None:
    print("fatal: " + message, file=sys.stderr)
    sys.exit(128)


def values_of(words: "list[str]", flag: str) -> "list[str]":
    joined = [word[len(flag) + 1 :] for word in words if word.startswith(flag + "=")]
    return joined + [value for word, value in zip(words, words[1:]) if word == flag]


def nearest(facts: Any, words: "list[str]") -> Any:
    """What `git describe --long --abbrev=40` printed for these options, or `None`."""
    patterns, excluded = values_of(words, "--match"), values_of(words, "--exclude")
    flags = [flag for flag in ("--tags", "--first-parent") if flag in words]
    known = [it for it in facts["descriptions"] if it["flags"] == flags]

    def matches(tag: str, patterns: "list[str]") -> bool:
        return any(fnmatch.fnmatchcase(tag, it.replace("[:digit:]", "0-9")) for it in patterns)

    for it in known:
        if it["pattern"] in patterns and len(patterns) == 1 and not excluded:
            return it["answer"]
    # The nearest of all tags is also the nearest of those that match.
    for answer in [it["answer"] for it in known if it["pattern"] is None]:
        tag = answer and answer.rsplit("-", 2)[0]
        if not tag or (matches(tag, patterns or ["*"]) and not matches(tag, excluded)):
            return answer
    raise Unknown


def describe(facts: Any, words: "list[str]") -> str:
    flags = "--tags --first-parent --long --always --dirty --abbrev --match --exclude --exact-match HEAD"
    values = values_of(words, "--match") + values_of(words, "--exclude")
    if any(word.split("=")[0] not in flags.split() and word not in values for word in words):
        raise Unknown
    length = len(facts["short"])
    for word in words:
        if word.startswith("--abbrev="):
            length = int(word[9:])
    marks = [word[8:] or "-dirty" for word in words if word.startswith("--dirty")]
    mark = marks[-1] if marks and facts["dirty"] else ""
    answer = nearest(facts, words)
    tag, distance, _ = answer.rsplit("-", 2) if answer else (None, None, None)
    if tag and (distance == "0" or "--exact-match" not in words):
        is_bare = length == 0 or (distance == "0" and "--long" not in words)
        return str(tag if is_bare else f"{tag}-{distance}-g{facts['commit'][:length]}") + mark
    if "--always" not in words:
        refuse("No names found, cannot describe anything.")
    return str(facts["commit"][: length or None]) + mark


def rev_parse(facts: Any, words: "list[str]") -> str:
    prefix = os.path.relpath(os.getcwd(), TOP)
    answers = {
        "HEAD": facts["commit"],
        "--short HEAD": facts["short"],
        "--abbrev-ref HEAD": facts["branch"],
        "--show-prefix": "" if prefix == "." else prefix + "/",
        "--show-toplevel": TOP,
        "--git-dir": TOP + "/.git",
        "--is-inside-work-tree": "true",
        "--is-shallow-repository": str(facts["shallow"]).lower(),
    }
    answers.update({f"--short={length} HEAD": facts["commit"][:length] for length in range(4, 41)})
    return str(answers[" ".join(word for word in words if word not in ("--verify", "--quiet", "-q"))])


def log(facts: Any, words: "list[str]") -> str:
    (form,) = values_of(words, "--format") + values_of(words, "--pretty")
    rest = {word for word in words if not word.startswith(("--format=", "--pretty="))}
    if not rest & {"-1", "1", "-n1", "-s"} or rest - {"-1", "-n", "1", "-n1", "-s", "HEAD"}:
        raise Unknown
    form = form[7:] if form.startswith("format:") else form
    for name, value in facts["fields"].items():
        form = form.replace(name, value)
    if "%" in form:
        raise Unknown
    return form


def tracked(facts: Any) -> "list[str]":
    """Those under the current folder that the source holds."""
    paths = [os.path.relpath(os.path.join(TOP, path)) for path in facts["files"]]
    return [path for path in paths if not path.startswith("../") and os.path.lexists(path)]


def list_files(facts: Any, words: "list[str]") -> None:
    paths = [os.path.relpath(word) for word in words if not word.startswith(("-", ":"))] or ["."]
    if {word for word in words if word[0] == "-"} - {
        "-z",
        "-s",
        "--",
        "--recurse-submodules",
        "--error-unmatch",
    }:
        raise Unknown
    files = [
        it for it in tracked(facts) if any(path in (".", it) or it.startswith(path + "/") for path in paths)
    ]
    if "--error-unmatch" in words and not files:
        sys.exit(1)
    start, end = f"100644 {'0' * 40} 0\t" if "-s" in words else "", "\0" if "-z" in words else "\n"
    sys.stdout.buffer.write("".join(start + file + end for file in files).encode("utf-8", "surrogateescape"))


def archive(facts: Any, words: "list[str]") -> None:
    import tarfile

    prefix = "".join(values_of(words, "--prefix"))
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|") as tar:
        for path in tracked(facts):
            member = tar.gettarinfo(path)
            # tarfile would take the `/` off an absolute prefix, and git does not.
            member.name = prefix + path
            if member.isreg():
                with open(path, "rb") as file:
                    tar.addfile(member, file)
            else:
                tar.addfile(member)


def answer(facts: Any, command: str, words: "list[str]") -> "list[str]":
    """The lines to print."""
    changed = facts["changed"]
    if command in ("version", "--version", "help"):
        return ["git version 2.39.0"]
    if command == "describe":
        return [describe(facts, words)]
    if command == "rev-parse":
        return [rev_parse(facts, words)]
    if command in ("log", "show"):
        return [log(facts, words)]
    if command == "rev-list" and facts["count"] and not set(words) - {"HEAD", "--count", "--left-right"}:
        return [str(facts["count"])] if "--count" in words else [facts["commit"]] * int(facts["count"])
    if command == "status" and "--" not in words and {"--porcelain", "--short", "-s"} & set(words):
        return [" M " + path for path in changed]
    if command == "diff" and words == ["--name-only"]:
        return list(changed)
    if command == "branch" and words == ["--contains"]:
        return ["* " + facts["branch"]]
    if command == "ls-files":
        list_files(facts, words)
    elif command == "archive":
        archive(facts, words)
    # The list of files has lost those with `export-ignore`, and holds those of submodules.
    elif (command, words[-1:]) not in (("check-attr", ["export-ignore"]), ("submodule", ["status"])):
        raise Unknown
    return []


def main() -> None:
    words = sys.argv[1:]
    while words and (words[0] in ("-c", "-C", "--git-dir") or words[0].startswith(("--git-dir=", "--no-"))):
        if words[0] == "-C":
            os.chdir(words[1])
        del words[: 2 if words[0] in ("-c", "-C", "--git-dir") else 1]
    command, *words = words or ["help"]
    with open(os.path.join(HERE, "git.json"), encoding="utf-8") as file:
        facts = json.load(file)
    if "version" not in command and not (os.getcwd() + "/").startswith(TOP + "/"):
        refuse("not a git repository (or any of the parent directories): .git")
    try:
        lines = answer(facts, command, words)
    except (Unknown, KeyError, ValueError):
        question = " ".join(["git", command, *words])
        # A tool would take a failure of these for a repository with no tag or change, and go on.
        if command in ("describe", "rev-list", "status", "ls-files"):
            with open(os.path.join(HERE, "unanswered"), "a", encoding="utf-8") as notes:
                print(question, file=notes)
        refuse(f"the stage has no repository, and engine has no answer to `{question}`")
    sys.stdout.buffer.write("".join(line + "\n" for line in lines).encode("utf-8"))


main()
