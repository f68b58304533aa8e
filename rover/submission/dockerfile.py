"""Reading a Dockerfile: the rules that it breaks, and the image that it would build."""

import json
import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import groupby
from pathlib import PurePosixPath
from string import Template

ALLOWED = ("RUN", "COPY", "WORKDIR", "ENV", "USER", "CMD", "ENTRYPOINT", "LABEL")
FORBIDDEN_FLAGS = {"COPY": ("--from",), "RUN": ("--mount", "--security")}
BASE, USER, HOME = "arena-base", 10000, "/submission"
ENTRY_POINT = f"{HOME}/train.py"
COMPILER = "cuda-compiler"  # the folder of `ptx.COMPILER`, which is not on training's path
# Options of pip and conda whose next word is a value, not a package.
TAKES_VALUE = re.compile(
    r"-[cfint]|--((extra-)?index-url|find-links|target|prefix|constraint|(only|no)-binary|cache-dir"
    r"|timeout|retries|root(-user-action)?|progress-bar|trusted-host|hash|python|channel|name)"
)
PINNED = re.compile(r"[\w.\-]+(\[[^]]*\])?\s*===?\s*[\w.+!\-]+\s*(;.*)?")


@dataclass(frozen=True)
class Problem:
    file: str
    line: int | None
    rule: str
    fatal: bool = True  # otherwise the user is told, and the ZIP may still pass

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.rule}"


@dataclass
class Image:
    """What a Dockerfile adds to `arena-base`, as far as reading it shows."""

    files: dict[str, str] = field(default_factory=dict)  # path in the image -> path in the ZIP
    environment: dict[str, str] = field(default_factory=dict)
    pins: dict[str, bool] = field(default_factory=dict)  # pip's, and whether with dependencies
    named: list[str] = field(default_factory=list)  # the sources of its COPY lines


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


def parse(content: bytes) -> Iterator[Instruction]:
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


def read(files: Mapping[str, bytes]) -> tuple[Image, list[Problem]]:
    """`files` is the build's context, by path."""
    image = Image()
    return image, list(_follow(files, image))


def _follow(files: Mapping[str, bytes], image: Image) -> Iterator[Problem]:
    for number, text in _numbered_lines(files["Dockerfile"]):
        if re.match(r"#\s*syntax\s*=", text, re.IGNORECASE):
            yield Problem("Dockerfile", number, "a `# syntax` directive is not allowed")
    instructions = list(parse(files["Dockerfile"]))
    first = next(iter(instructions), Instruction("", ((1, ""),)))
    if (first.keyword, first.text.split()[:1]) != ("FROM", [BASE]):
        yield first.problem(f"it must start with `FROM {BASE}`")
    if not instructions:
        return
    for extra in [item for item in instructions if item.keyword == "FROM"][1:]:
        yield extra.problem("only one stage is allowed, and this FROM starts another")

    folder = "/"
    for instruction in instructions:
        yield from _check_form(instruction)
        if "<<" in instruction.text:
            continue
        try:
            if instruction.keyword == "WORKDIR":
                folder = posixpath.join(folder, *_expanded_words(instruction.text, image))
            elif instruction.keyword == "ENV":
                first_word, *rest = words = _expanded_words(instruction.text, image)
                pairs = words if "=" in first_word else [f"{first_word}={' '.join(rest)}"]
                image.environment.update(pair.partition("=")[::2] for pair in pairs)
            elif instruction.keyword == "COPY" and "--from" not in instruction.text:
                yield from _follow_copy(instruction, folder, files, image)
            elif instruction.keyword == "RUN":
                in_image = {
                    name: (source, files[source])
                    for path, source in image.files.items()
                    for name in (path, posixpath.relpath(path, folder))
                }
                yield from _follow_installs(instruction, in_image, image)
        except ValueError as error:
            yield instruction.problem(f"this instruction cannot be parsed: {error}")
    if ENTRY_POINT not in image.files:
        yield instructions[-1].problem(f"the Dockerfile must COPY the trainer to {ENTRY_POINT}")
    users = [item for item in instructions if item.keyword == "USER"]
    if not users or users[-1].text.partition(":")[0] != str(USER):
        yield (users or instructions)[-1].problem(f"the build must end as `USER {USER}:{USER}`")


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


def _expanded_words(text: str, image: Image) -> list[str]:
    """With the variables of earlier ENV lines. The base image's own are unknown, and stay."""
    return [Template(word).safe_substitute(image.environment) for word in _words(text)]


def _follow_copy(
    instruction: Instruction, folder: str, context: Collection[str], image: Image
) -> Iterator[Problem]:
    *sources, target = _expanded_words(re.sub(r"^(--\S+\s+)*", "", instruction.text), image)
    destination = posixpath.normpath(posixpath.join(folder, target))
    into_folder = target.endswith(("/", ".")) or destination in (folder, HOME)
    for source in sources:
        pattern, found = PurePosixPath(posixpath.normpath(f"/./{source}")).parts[1:], False
        image.named.append("/".join(pattern))
        for name in context:
            parts = PurePosixPath(name).parts
            if len(parts) >= len(pattern) and all(map(fnmatchcase, parts, pattern)):
                below = parts[len(pattern) :] or (parts[-1:] if into_folder else ())
                image.files[posixpath.join(destination, *below)], found = name, True
        if not found:
            yield instruction.problem(f"COPY names {source}, which is not in the ZIP", source)


def _follow_installs(
    instruction: Instruction, in_image: Mapping[str, tuple[str, bytes]], image: Image
) -> Iterator[Problem]:
    words = _expanded_words(instruction.text, image)
    for is_separator, group in groupby(words, lambda word: not word.strip("&|;()")):
        command = list(group)
        if is_separator or "install" not in command:
            continue
        at = command.index("install")
        programs = " ".join(posixpath.basename(word) for word in command[:at])
        is_pip = bool(re.search(r"\bpip[\d.]*\b", programs))
        if not (is_pip or re.search(r"\b(conda|mamba|micromamba)\b", programs)):
            continue
        is_apart = any(word.partition("=")[0] in ("-t", "--target") for word in command)
        wanted: list[tuple[str, Problem]] = []  # each package, and where to blame it
        for before, word in zip(command[at:], command[at + 1 :], strict=False):
            if before in ("-r", "--requirement") or word.startswith("--requirement="):
                name = posixpath.normpath(word.removeprefix("--requirement="))
                if name in in_image:
                    wanted += _requirements(*in_image[name])
                else:
                    yield instruction.problem(f"{name} has not been copied into the image", word)
            elif not (TAKES_VALUE.fullmatch(before) or re.match(r"-|\d?>", word)):
                wanted += [] if before.endswith(">") else [(word, instruction.problem("", word))]
        for package, place in wanted:
            if rule := _broken_by(package, is_apart) if is_pip or "=" not in package else None:
                yield replace(place, rule=rule)
            if is_pip and not any(word.endswith(f"/{COMPILER}") for word in command):
                image.pins[package] = "--no-deps" not in command


def _requirements(name: str, content: bytes) -> Iterator[tuple[str, Problem]]:
    for number, line in _numbered_lines(content):
        text = re.sub(r"(^|\s)(#|--hash).*|\\$", "", line).strip()
        if "http://" in text or (text and not text.startswith("-")):
            yield text, Problem(name, number, "")


def _broken_by(requirement: str, is_apart: bool) -> str | None:
    """The rule that installing `requirement` would break, among the image's own or apart."""
    name = re.split(r"[^\w.\-]", requirement)[0].lower()
    if "http://" in requirement:
        return "libraries must be installed over HTTPS"
    if name == "torch" or (name == "numpy" and not is_apart):
        return f"the image's {name} must not be replaced"
    if name == "arena":
        return "the `arena` on PyPI is unrelated to the contest's, and would hide it"
    local = requirement.startswith((".", "/")) or requirement.endswith(".whl")
    if local or PINNED.fullmatch(requirement):
        return None
    return f"libraries must be installed at exact versions, and {requirement} is not"
