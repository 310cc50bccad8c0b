"""Takes the place of `git` for a build that asks for a version or files. It runs on Python 3.6 and later.

A source holds no repository, so engine asks the real git beforehand, and this answers from `git.json`.
"""

import fnmatch
import json
import os
import shutil
import sys
from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
sys.path.insert(0, HERE)

import engine_history  # noqa: E402
from engine_history import Refused, Unknown, values_of  # noqa: E402


def read(name: str) -> str:
    with open(os.path.join(HERE, name), encoding="utf-8") as file:
        return file.read()


TOP = read("top")

# These need no repository, or make another, so they are for a real git if the stage has one.
NO_QUESTIONS = ("init", "clone", "apply", "am", "ls-remote", "hash-object", "merge-file")


def rev_parse(facts: Any, words: "list[str]") -> "list[str]":
    prefix = os.path.relpath(os.getcwd(), TOP)
    answers = {
        "--show-prefix": "" if prefix == "." else prefix + "/",
        "--show-cdup": "" if prefix == "." else os.path.relpath(TOP) + "/",
        "--show-toplevel": TOP,
        "--is-inside-work-tree": "true",
        "--is-bare-repository": "false",
        "--is-shallow-repository": str(facts["shallow"]).lower(),
        **dict.fromkeys(("--git-dir", "--git-common-dir", "--absolute-git-dir"), TOP + "/.git"),
    }
    lines, length, wants_name = [], None, False
    for word in (word for word in words if word not in ("--verify", "--quiet", "-q")):
        if word.startswith("--short"):
            length = int(word[8:] or len(facts["short"]))
        elif word == "--abbrev-ref":
            wants_name = True
        elif word.startswith("-"):
            lines.append(answers[word])
        elif word == "HEAD" or (not wants_name and "^" in word):
            lines.append(facts["branch"] if wants_name else engine_history.commit_of(facts, word)[:length])
        else:
            raise Unknown
    return lines


def submodules(facts: Any) -> "list[tuple[str, str, str]]":
    """The state, the commit and the path from the top of each."""
    return [(line[0], *line[1:].rsplit(" (", 1)[0].split(" ", 1)) for line in facts.get("submodules", [])]


def is_nested(facts: Any, path: str) -> bool:
    return any(path.startswith(other + "/") for _, _, other in submodules(facts))


def from_here(path: str) -> str:
    return os.path.relpath(os.path.join(TOP, path))


def submodule(facts: Any, words: "list[str]") -> "list[str]":
    action, *others = [word for word in words if word[0] != "-"] or ["status"]
    if action == "status" and not others:
        listed = zip(facts.get("submodules", []), submodules(facts))
        return [
            line.replace(" " + path, " " + from_here(path), 1)
            for line, (_, _, path) in listed
            if "--recursive" in words or not is_nested(facts, path)
        ]
    # There is nothing to do if each is checked out at its commit.
    meant = [it for it in submodules(facts) if not others or from_here(it[2]) in map(os.path.relpath, others)]
    if action in ("init", "sync", "update") and "--remote" not in words and all(it[0] == " " for it in meant):
        return []
    raise Unknown


def tracked(facts: Any) -> "list[str]":
    """Those under the current folder that the source holds."""
    paths = map(from_here, facts["files"])
    return [path for path in paths if not path.startswith("../") and os.path.lexists(path)]


def list_files(facts: Any, words: "list[str]") -> None:
    paths = [os.path.relpath(word) for word in words if not word.startswith(("-", ":"))] or ["."]
    known = {"-z", "-s", "--stage", "-c", "--cached", "--", "--recurse-submodules", "--error-unmatch"}
    if {word for word in words if word[0] == "-"} - known:
        raise Unknown
    entries = dict.fromkeys(tracked(facts), "100644 " + "0" * 40)
    for state, commit, path in submodules(facts):
        folder = from_here(path)
        is_opened = "--recurse-submodules" in words and state != "-"
        if not is_opened and not is_nested(facts, path) and not folder.startswith(".."):
            entries = {file: it for file, it in entries.items() if not file.startswith(folder + "/")}
            entries[folder] = "160000 " + commit
    files = [
        it
        for it in sorted(entries)
        if any(path == "." or it.startswith(path + "/") or fnmatch.fnmatchcase(it, path) for path in paths)
    ]
    if "--error-unmatch" in words and not files:
        sys.exit(1)
    has_stage, end = {"-s", "--stage"} & set(words), "\0" if "-z" in words else "\n"
    text = "".join((entries[file] + " 0\t" if has_stage else "") + file + end for file in files)
    sys.stdout.buffer.write(text.encode("utf-8", "surrogateescape"))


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


def differences(facts: Any, words: "list[str]") -> "list[str]":
    rest = set(words) - {"HEAD", "--"}
    if rest and rest <= {"--quiet", "--exit-code"} and ("--quiet" in rest or not facts["changed"]):
        sys.exit(int(facts["dirty"]))
    if rest != {"--name-only"} and (facts["changed"] or any(word[0] != "-" for word in rest)):
        raise Unknown
    return list(facts["changed"])


def branch(facts: Any, words: "list[str]") -> "list[str]":
    name = facts["branch"]
    if words == ["--show-current"]:
        return [] if name == "HEAD" else [name]
    if words in ([], ["--contains"]):
        return ["* " + name]
    if words[-1] != "HEAD" or set(words[:-1]) - {"--short", "-q", "--quiet"}:
        raise Unknown
    if name == "HEAD":
        raise Refused("ref HEAD is not a symbolic ref")
    return [name if "--short" in words else "refs/heads/" + name]


def answer(facts: Any, command: str, words: "list[str]") -> "list[str]":
    """The lines to print."""
    if command == "describe":
        return [engine_history.describe(facts, words)]
    if command == "rev-parse":
        return rev_parse(facts, words)
    if command in ("log", "show"):
        return engine_history.log(facts, words)
    if command == "rev-list":
        return engine_history.rev_list(facts, words)
    if command in ("tag", "for-each-ref"):
        return engine_history.list_tags(facts, command, words)
    if command in ("branch", "symbolic-ref"):
        return branch(facts, words)
    if command in ("diff", "diff-index", "diff-files"):
        return differences(facts, words)
    if command == "submodule":
        return submodule(facts, words)
    if command == "status" and ("--" not in words or not facts["changed"]):
        is_short = any(word.startswith(("--porcelain", "--short", "-s")) for word in words)
        state = [" M " + path for path in facts["changed"]]
        return (
            state
            if is_short
            else ["On branch " + facts["branch"], *(state or ["nothing to commit, working tree clean"])]
        )
    if command == "check-ignore" and set(words) <= {".", *tracked(facts)}:
        sys.exit(1)
    # The source holds no ignored file, and the stage has no settings of the user's.
    is_ignored = command == "ls-files" and {"-i", "--ignored"} & set(words)
    if is_ignored or (command == "config" and words in (["-l"], ["--list"])):
        return []
    if command == "ls-files":
        list_files(facts, words)
    elif command == "archive":
        archive(facts, words)
    # The list of files has lost those with `export-ignore`, and the state of each file is fresh.
    elif (command, words[-1:]) not in (("check-attr", ["export-ignore"]), ("update-index", ["--refresh"])):
        raise Unknown
    return []


def start(facts: Any) -> None:
    """Lays out the files that tools read for themselves. A real git takes them for no repository."""
    name = facts["branch"]
    files = {"HEAD": facts["commit"] if name == "HEAD" else "ref: refs/heads/" + name}
    files.update({"refs/heads/" + name: facts["commit"]} if name != "HEAD" else {})
    files.update({"shallow": facts["commit"]} if facts["shallow"] else {})
    for path, text in files.items():
        os.makedirs(os.path.dirname(os.path.join(TOP, ".git", path)), exist_ok=True)
        with open(os.path.join(TOP, ".git", path), "w", encoding="utf-8") as file:
            print(text, file=file)


def note(name: str, line: str) -> None:
    with open(os.path.join(HERE, name), "a", encoding="utf-8") as notes:
        print(line, file=notes)


def noted(name: str) -> "list[str]":
    return sorted(set(read(name).splitlines())) if os.path.exists(os.path.join(HERE, name)) else []


def end(facts: Any) -> None:
    """A tool takes a question that fails for a repository with no tag or no change, and goes on."""
    remedy = (
        'state the version, as in env = {"SETUPTOOLS_SCM_PRETEND_VERSION": "1.2"}; git_info() has the tag'
    )
    job, questions = json.loads(read("job.json")), noted("unanswered")
    has_tag = any(it["answer"] for it in facts["descriptions"])
    if facts["shallow"] and not has_tag and noted("asked-for-tags") and not job["has_static_version"]:
        fault = "the clone is shallow and reaches no tag, so the version may be wrong"
        print(f"\nengine: gap: git: {fault}; hint: run `git fetch --unshallow --tags`")
    for question in questions:
        if job["has_version_tool"] and question.split()[1] in ("describe", "rev-list"):
            fault = f"the stage has no repository, and engine has no answer to `{question}`"
            sys.exit(f"The version may be wrong: {fault}.\nInstead, {remedy}.")
    if questions:
        asked = ", ".join(f"`{question}`" for question in questions[:3])
        fault = f"the stage has no repository, and the build went on with no answer to {asked}"
        print(f"\nengine: gap: git: {fault}; hint: if that makes the wheel's version wrong, {remedy}")


def is_in_work_tree() -> bool:
    """The build may have made a repository of its own."""
    folder = os.getcwd()
    while folder != "/" and not os.path.exists(folder + "/.git"):
        folder = os.path.dirname(folder)
    return folder == TOP and not os.path.exists(TOP + "/.git/objects")


def main() -> None:
    words, folder, facts = sys.argv[1:], os.getcwd(), json.loads(read("git.json"))
    if words in (["--engine-start"], ["--engine-end"]):
        (start if words == ["--engine-start"] else end)(facts)
        return
    paired = ("-c", "-C", "--git-dir", "--work-tree")
    while words and (words[0] in paired or words[0].startswith(("--git-dir=", "--work-tree=", "--no-"))):
        if words[0] == "-C" and words[1]:
            os.chdir(words[1])
        del words[: 2 if words[0] in paired else 1]
    command, *words = words or ["help"]
    others = [it for it in os.environ.get("PATH", "").split(":") if it != HERE + "/bin"]
    real = shutil.which("git", path=":".join(others))
    if real and (command in NO_QUESTIONS or not is_in_work_tree()):
        os.chdir(folder)
        os.execv(real, [real, *sys.argv[1:]])
    if command in ("describe", "tag", "for-each-ref"):
        note("asked-for-tags", command)
    try:
        if command in ("version", "--version", "help"):
            lines = ["git version 2.39.0"]
        elif is_in_work_tree():
            lines = answer(facts, command, words)
        else:
            raise Refused("not a git repository (or any of the parent directories): .git")
    except Refused as refusal:
        fail(str(refusal))
    except (Unknown, KeyError, ValueError, IndexError):
        question = " ".join(["git", command, *words]).replace("\n", " ")
        note("unanswered", question)
        fail(f"the stage has no repository, and engine has no answer to `{question}`")
    else:
        sys.stdout.buffer.write("".join(line + "\n" for line in lines).encode("utf-8"))


def fail(message: str) -> None:
    print("fatal: " + message, file=sys.stderr)
    sys.exit(128)


main()
