"""The rules for the Dockerfile."""

import fnmatch
import json
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from pathlib import PurePosixPath

ALLOWED = ("RUN", "COPY", "WORKDIR", "ENV", "USER", "CMD", "ENTRYPOINT", "LABEL")
FORBIDDEN_FLAGS = {"COPY": ("--from",), "RUN": ("--mount", "--security")}
ENTRY_POINT = "/submission/train.py"
USER = "10000:10000"
# Options of pip and apt whose next word is a value, not a package.
TAKES_VALUE = {
    *("-i", "--index-url", "--extra-index-url", "-f", "--find-links", "-t", "--target", "--prefix"),
    *(
        "-c",
        "--constraint",
        "--only-binary",
        "--no-binary",
        "--cache-dir",
        "--timeout",
        "--retries",
    ),
    *(
        "--root",
        "--root-user-action",
        "--progress-bar",
        "--trusted-host",
        "--hash",
        "--python",
        "-o",
    ),
}
PINNED = re.compile(r"[\w.\-]+(\[[^]]*\])?\s*===?\s*[\w.+!\-]+\s*(;.*)?")


@dataclass(frozen=True)
class Problem:
    file: str
    line: int | None
    rule: str

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.rule}"


@dataclass(frozen=True)
class Instruction:
    keyword: str
    lines: tuple[tuple[int, str], ...]  # numbered, without the keyword or continuation marks

    @property
    def text(self) -> str:
        return " ".join(text for _, text in self.lines).strip()

    def problem(self, rule: str, at: str = "") -> Problem:
        """Blames the first line that holds `at`."""
        line = next((number for number, text in self.lines if at in text), self.lines[0][0])
        return Problem("Dockerfile", line, rule)


def _numbered_lines(content: bytes) -> Iterator[tuple[int, str]]:
    return enumerate(map(str.strip, content.decode("utf-8-sig", "replace").splitlines()), start=1)


def _parse(content: bytes) -> Iterator[Instruction]:
    lines: list[tuple[int, str]] = []
    heredoc_end = None
    for number, text in [*_numbered_lines(content), (0, None)]:
        if heredoc_end:
            heredoc_end = None if text == heredoc_end else heredoc_end
            continue
        if text and not text.startswith("#"):
            lines.append((number, text.removesuffix("\\")))
        elif text is not None:
            continue
        if lines and not (text and text.endswith("\\")):
            keyword, rest, *_ = [*lines[0][1].split(maxsplit=1), "", ""]
            instruction = Instruction(keyword.upper(), ((lines[0][0], rest), *lines[1:]))
            yield instruction
            heredoc = re.search(r"<<-?['\"]?([A-Za-z_]\w*)", instruction.text)
            lines, heredoc_end = [], heredoc and heredoc[1]


def check_dockerfile(files: Mapping[str, bytes]) -> Iterator[Problem]:
    """`files` is the build's context, by path."""
    for number, text in _numbered_lines(files["Dockerfile"]):
        if re.match(r"#\s*syntax\s*=", text, re.IGNORECASE):
            yield Problem("Dockerfile", number, "a `# syntax` directive is not allowed")
    instructions = list(_parse(files["Dockerfile"]))
    if not instructions:
        yield Problem("Dockerfile", 1, "it must start with `FROM arena-base`")
        return
    first = instructions[0]
    if (first.keyword, first.text.split()[:1]) != ("FROM", ["arena-base"]):
        yield first.problem("it must start with `FROM arena-base`")
    for extra in [item for item in instructions if item.keyword == "FROM"][1:]:
        yield extra.problem("only one stage is allowed, and this FROM starts another")

    copied: dict[str, str] = {}  # path in the image -> path in the ZIP
    folder = "/"
    for instruction in instructions:
        yield from _check_form(instruction)
        if "<<" in instruction.text:
            continue
        try:
            if instruction.keyword == "WORKDIR":
                folder = posixpath.join(folder, instruction.text.strip("\"'"))
            elif instruction.keyword == "COPY" and "--from" not in instruction.text:
                yield from _follow_copy(instruction, folder, files, copied)
            elif instruction.keyword == "RUN":
                in_image = {
                    name: (source, files[source])
                    for path, source in copied.items()
                    for name in (path, posixpath.relpath(path, folder))
                }
                yield from _check_installs(instruction, in_image)
        except ValueError as error:
            yield instruction.problem(f"this instruction cannot be parsed: {error}")
    if ENTRY_POINT not in copied:
        yield instructions[-1].problem(f"the Dockerfile must COPY the trainer to {ENTRY_POINT}")
    users = [item for item in instructions if item.keyword == "USER"]
    if not users or users[-1].text != USER:
        yield (users or instructions)[-1].problem(f"the build must end as `USER {USER}`")


def _check_form(instruction: Instruction) -> Iterator[Problem]:
    keyword, text = instruction.keyword, instruction.text
    if keyword not in (*ALLOWED, "FROM"):
        yield instruction.problem(f"{keyword} is not allowed; only {', '.join(ALLOWED)} are")
    flags = re.findall(r"--[\w-]+", re.split(r"(?:^|\s)(?!--|\s)", text, maxsplit=1)[0])
    for flag in FORBIDDEN_FLAGS.get(keyword, ()):
        if flag in flags:
            yield instruction.problem(f"`{keyword} {flag}` is not allowed", flag)
    if "<<" in text:
        yield instruction.problem("`<<` blocks are not allowed; continue lines with `\\`", "<<")
    if keyword in ("RUN", "ENV") and "http://" in text:
        yield instruction.problem("libraries must be installed over HTTPS", "http://")


def _words(text: str) -> list[str]:
    """Of an instruction in either form: a JSON list, or a shell line."""
    if re.fullmatch(r'\[\s*".*"\s*\]', text):
        return [str(word) for word in json.loads(text)]
    lexer = shlex.shlex(text, posix=True, punctuation_chars="&|;()")
    lexer.whitespace_split = True
    return list(lexer)


def _follow_copy(
    instruction: Instruction, folder: str, files: Mapping[str, bytes], copied: dict[str, str]
) -> Iterator[Problem]:
    *sources, target = _words(re.sub(r"^(--\S+\s+)*", "", instruction.text))
    destination = posixpath.normpath(posixpath.join(folder, target))
    into_folder = target.endswith(("/", ".")) or destination in (folder, "/submission")
    for source in sources:
        pattern, found = PurePosixPath(source.lstrip("/")).parts, False
        for name in files:
            parts = PurePosixPath(name).parts
            if len(parts) >= len(pattern) and all(map(fnmatch.fnmatchcase, parts, pattern)):
                below = parts[len(pattern) :] or (parts[-1:] if into_folder else ())
                copied[posixpath.join(destination, *below)], found = name, True
        if not found:
            yield instruction.problem(f"COPY names {source}, which is not in the ZIP", source)


def _check_installs(
    instruction: Instruction, in_image: Mapping[str, tuple[str, bytes]]
) -> Iterator[Problem]:
    for is_separator, group in groupby(
        _words(instruction.text), lambda word: not word.strip("&|;()")
    ):
        command = list(group)
        if is_separator or "install" not in command:
            continue
        at = command.index("install")
        programs = " ".join(posixpath.basename(word) for word in command[:at])
        is_pip = bool(re.search(r"\bpip[\d.]*\b", programs))
        if not is_pip and not re.search(r"\b(apt|apt-get|conda|mamba|micromamba)\b", programs):
            continue
        for before, word in zip(command[at:], command[at + 1 :], strict=False):
            if before in ("-r", "--requirement") or word.startswith("--requirement="):
                name = posixpath.normpath(word.removeprefix("--requirement="))
                if name in in_image:
                    yield from _check_requirements(*in_image[name])
                else:
                    yield instruction.problem(f"{name} has not been copied into the image", word)
            elif before in TAKES_VALUE or re.match(r"-|\d?>", word) or before.endswith(">"):
                continue
            elif rule := _broken_by(word) if is_pip else None if "=" in word else _unpinned(word):
                yield instruction.problem(rule, word)


def _check_requirements(name: str, content: bytes) -> Iterator[Problem]:
    for number, line in _numbered_lines(content):
        text = re.sub(r"(^|\s)(#|--hash).*|\\$", "", line).strip()
        if "http://" in text:
            yield Problem(name, number, "libraries must be installed over HTTPS")
        elif text and not text.startswith("-") and (rule := _broken_by(text)):
            yield Problem(name, number, rule)


def _unpinned(package: str) -> str:
    return f"libraries must be installed at exact versions, and {package} is not"


def _broken_by(requirement: str) -> str | None:
    """The rule that installing `requirement` with pip would break."""
    name = re.split(r"[^\w.\-]", requirement)[0].lower()
    if name in ("torch", "numpy"):
        return f"the image's {name} must not be replaced"
    if name == "arena":
        return "the `arena` on PyPI is unrelated to the contest's, and would hide it"
    local = requirement.startswith((".", "/")) or requirement.endswith(".whl")
    return None if local or PINNED.fullmatch(requirement) else _unpinned(requirement)
