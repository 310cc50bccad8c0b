"""A build that every tool can be given: stages of one shell command, one input and one output file."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Stage:
    name: str
    command: str
    """Shell text, in which `{input}` and `{output}` stand for paths."""
    source: str | None = None
    """The input, if that is a file or folder of the project."""
    after: str | None = None
    """The input, if that is another stage's output."""


@dataclass
class Graph:
    stages: list[Stage]
    goals: list[str]
    files: dict[str, str] = field(default_factory=dict)
    """The project's sources: text by path."""

    def is_folder(self, source: str) -> bool:
        return source not in self.files
