"""Answers git's questions on commits and tags, for `engine_git.py`. It runs on Python 3.6 and later.

An sdist of an earlier release has fewer facts, and a missing one is a `KeyError`.
"""

import fnmatch
import re
from typing import Any


class Unknown(Exception):
    """The facts do not hold the answer."""


class Refused(Exception):
    """git itself would fail, with these words."""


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
        raise Refused("No names found, cannot describe anything.")
    return str(facts["commit"][: length or None]) + mark


def commit_of(facts: Any, name: str) -> str:
    """For HEAD, or a tag that it descends from."""
    name = re.sub(r"\^(0|\{(commit)?\})$", "", name)
    if name in ("HEAD", "@", "", facts["branch"]) or (len(name) >= 7 and facts["commit"].startswith(name)):
        return str(facts["commit"])
    for tag in facts["tags"]["merged"]:
        if tag["refname"] in (name, "refs/" + name, "refs/tags/" + name):
            return str(tag["*objectname"] or tag["objectname"])
    raise Unknown


def rev_list(facts: Any, words: "list[str]") -> "list[str]":
    (span,) = [word for word in words if word not in ("--count", "--left-right", "--")]
    start, _, end = span.rpartition("..")
    if commit_of(facts, end) != facts["commit"] or not facts["count"]:
        raise Unknown
    count = facts["count"]
    if start:
        tag = commit_of(facts, start.rstrip("."))
        counts = dict(facts["tags"]["since"])
        for described in filter(None, (it["answer"] for it in facts["descriptions"] if len(it["flags"]) < 2)):
            name, distance, _ = described.rsplit("-", 2)
            counts.setdefault(commit_of(facts, name), distance)
        count = counts[tag]
    # Those who list the commits only count them.
    return [str(count)] if "--count" in words else [facts["commit"]] * int(count)


def log(facts: Any, words: "list[str]") -> "list[str]":
    (form,) = values_of(words, "--format") + values_of(words, "--pretty")
    form = re.sub("^t?format:", "", form)
    rest = {word for word in words if not word.startswith(("--format=", "--pretty="))}
    rest -= {"HEAD", "--no-show-signature", "--no-color", "--"}
    if form == "%H%d" and rest >= {"--simplify-by-decoration", "--topo-order", "--decorate=full"}:
        return [f"{commit} ({tags_of(facts, commit)})" for commit in facts["tags"]["commits"]]
    single = {"-1", "1", "-n1", "--max-count=1", "-s", "--no-patch"}
    if not rest & single or rest - single - {"-n"}:
        raise Unknown
    return [re.sub("%[ac]?.", lambda field: str(facts["fields"][field.group()]), form)]


def tags_of(facts: Any, commit: str) -> str:
    tags = [it["refname"] for it in facts["tags"]["merged"] if commit_of(facts, it["refname"]) == commit]
    return ", ".join("tag: " + tag for tag in reversed(tags))


def list_tags(facts: Any, command: str, words: "list[str]") -> "list[str]":
    """`git tag` and `git for-each-ref`, as far as they keep to the tags that HEAD descends from."""
    flags = ("--merged", "--points-at", "--format", "--sort")
    merged, at, forms, orders = (values_of(words, flag) for flag in flags)
    patterns = [word for word in words if word[0] != "-" and word not in merged + at + forms + orders]
    others = {word.split("=")[0] for word in words if word[0] == "-"} - {"-l", "--list", *flags}
    # With no value, both mean HEAD.
    limits = merged + at + ["HEAD" for word in words[-1:] if word in flags[:2]]
    if others or not limits or any(commit_of(facts, it) != facts["commit"] for it in limits):
        raise Unknown
    if command == "tag":
        patterns = ["refs/tags/" + pattern for pattern in patterns or ["*"]]
    elif not patterns or not all(pattern.startswith("refs/tags") for pattern in patterns):
        raise Unknown
    tags = []
    for tag in facts["tags"]["merged"]:
        name = tag["refname"]
        is_named = any(
            fnmatch.fnmatchcase(name, it) or name.startswith(it.rstrip("/") + "/") for it in patterns
        )
        is_here = commit_of(facts, name) == facts["commit"]
        if is_named and (is_here or not any(word.startswith("--points-at") for word in words)):
            short = dict.fromkeys(("refname:short", "refname:strip=2", "refname:lstrip=2"), name[10:])
            tags.append({**tag, **short, "creatordate": int(tag["creatordate:unix"])})
    for order in orders:
        tags.sort(key=lambda tag: tag[order.lstrip("-")], reverse=order.startswith("-"))
    (form,) = forms or ["%(refname:short)" if command == "tag" else "%(unknown)"]
    if "%(creatordate)" in form:
        raise Unknown
    return [fill(form, tag) for tag in tags]


def fill(form: str, tag: Any) -> str:
    return re.sub(r"%\((.*?)\)", lambda field: str(tag[field.group(1)]), form)
