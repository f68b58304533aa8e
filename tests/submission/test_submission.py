"""What reading a ZIP finds."""

import io
import os
import stat
import zipfile

import pytest
from helpers import ROOT, run
from submissions import FILES, GOOD, write_zip

from rover.submission import archive
from rover.system.errors import RoverError


@pytest.fixture
def problems(tmp_path):
    def of(files, fatal=True, **options):
        found = archive.read(write_zip(tmp_path / "a.zip", files, **options), "a.zip").problems
        return [str(problem) for problem in found if problem.fatal == fatal]

    return of


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("FROM arena-base", "only one stage"),
        ("ADD x /x", "ADD is not allowed"),
        ("arg X=1", "ARG is not allowed"),
        ("COPY --from=other /a /b", "`COPY --from`"),
        ("RUN --network=none --mount=type=cache,target=/a true", "`RUN --mount`"),
        ("RUN --security=insecure true", "`RUN --security`"),
        ("# syntax=docker/dockerfile:1", "`# syntax`"),
        ("RUN <<EOF\necho hello\nEOF", "`<<` blocks"),
        ("RUN pip install tqdm", "exact versions"),
        ('RUN ["pip", "install", "tqdm>=4"]', "exact versions"),
        ("RUN true && python3 -m pip install 'tqdm==4.*'", "exact versions"),
        ("RUN conda install -c conda-forge tqdm", "exact versions"),
        ("RUN pip install -i http://example.com/simple tqdm==4.0", "HTTPS"),
        ("RUN pip install NumPy==2.0.0", "numpy must not be replaced"),
        ("RUN pip install arena==1.0", "unrelated"),
        ("COPY absent.py /submission/", "not in the ZIP"),
    ],
)
def test_each_broken_dockerfile_rule_is_named_with_its_line(problems, line, rule):
    (problem,) = problems(FILES | {"Dockerfile": GOOD.format(line)})
    assert problem.startswith("Dockerfile:3: ")
    assert rule in problem


@pytest.mark.parametrize(
    ("dockerfile", "expected"),
    [
        (GOOD.replace("arena-base", "python:3.12"), "Dockerfile:1: it must start with"),
        (GOOD.replace("/submission", "/app"), "must COPY the trainer"),
        (GOOD + "USER root", "Dockerfile:5: the build must end as"),
        (GOOD.format("RUN pip install \\\n# why\n  a==1 \\\n  tqdm"), "Dockerfile:6: libraries"),
        (GOOD.format("RUN pip install -r /submission/needs.txt"), "needs.txt:3: libraries"),
    ],
)
def test_problems_are_traced_through_continuations_and_requirements(problems, dockerfile, expected):
    (problem,) = problems(
        FILES | {"Dockerfile": dockerfile.format(""), "needs.txt": "# hi\na==1\nb\n"}
    )
    assert expected in problem


def test_a_zip_as_a_mac_or_windows_saves_it_passes(problems):
    dockerfile = "\ufeff" + (ROOT / "Dockerfile").read_text().replace("\n", "\r\n")
    ours = {"Dockerfile": dockerfile, "agent.py": "", "rms.py": "", "rover/": "", "rover/a.py": ""}
    assert problems(FILES | ours | {"__MACOSX/._old.zip": "x", ".DS_Store": "x"}) == []


def test_a_wrapping_folder_is_the_one_problem_named(problems):
    wrapped = {f"entry/{name}": content for name, content in FILES.items()}
    assert problems(wrapped | {"__MACOSX/entry/._train.py": "x"}) == [
        "entry/: files must be at the ZIP's root: zip this folder's contents"
    ]


def test_forbidden_files_are_found_even_under_other_names(problems, policy_file):
    link = zipfile.ZipInfo("link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    nested = write_zip(io.BytesIO(), {"a": "b"}).getvalue()
    extra = {link: "train.py", "data.bin": policy_file.read_bytes(), "notes": nested, "../up": ""}
    assert problems({"Dockerfile": FILES["Dockerfile"], "train.py": ""} | extra) == [
        "link: symbolic links and special files are not allowed",
        "data.bin: ready-made weights are not allowed",
        "notes: nested archives are not allowed",
        "../up: paths must stay inside the ZIP",
        "README.md: this file must be at the ZIP's root, and is missing",
    ]


def test_oversized_zips_are_refused_unread(problems, tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile.ZipFile, "read", None)
    assert "may hold 512 files" in problems({str(number): "" for number in range(513)})[0]
    assert "may unpack to 128 MiB" in problems({"zeros": bytes(129 * 2**20)})[0]
    os.truncate(tmp_path / "a.zip", 33 * 2**20)
    assert "at most 32 MiB" in str(archive.read(tmp_path / "a.zip", "a.zip").problems[0])


@pytest.mark.parametrize(
    "dockerfile",
    [
        GOOD.format("RUN apt-get update && apt-get install -y git"),
        GOOD.format("").replace("10000:10000", "10000"),
        GOOD.format("RUN pip install --target /submission numpy==2.0.0"),
        GOOD.format("ENV V=4.0\nRUN pip install tqdm==$V"),
        "FROM arena-base\nENV APP /submission\nWORKDIR ${APP}\nCOPY ./*.py ./\nUSER 10000",
    ],
)
def test_what_the_platform_accepts_is_accepted(problems, dockerfile):
    assert problems(FILES | {"Dockerfile": dockerfile}) == []


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip_damaged_anywhere_gets_a_message(problems, tmp_path, method):
    assert problems(FILES, method=method) == []
    whole, unreadable = write_zip(io.BytesIO(), {"notes": "text" * 9}, method).getvalue(), 0
    for at in range(len(whole)):
        (tmp_path / "a.zip").write_bytes(whole[:at] + b"\xff" + whole[at + 1 :])
        try:
            assert archive.read(tmp_path / "a.zip", "a.zip").problems
        except RoverError as error:
            unreadable += "cannot be read as a ZIP" in str(error)
    assert unreadable > 20


def test_backslashes_and_clashing_names_are_named(problems):
    (problem,) = problems(FILES | {"train.py": "import pack.part", "pack\\part.py": ""})
    assert "paths must use /" in problem
    assert problems(FILES | {"a": "", "a/b": ""}) == ["a: this name is in the ZIP more than once"]


def test_secrets_and_history_are_named_but_not_refused_or_shown(problems):
    token = "ghp_" + "a1" * 18
    files = FILES | {".git/HEAD": "", ".git/config": "", ".env": "", "x.py": f"\nT = '{token}'"}
    assert problems(files) == []
    history, name, text = problems(files, fatal=False)
    assert history.startswith(".git/: it is a repository's history")
    assert name.startswith(".env: ")
    assert text.startswith("x.py: its line 2 looks like a secret") and token not in text


def test_a_module_that_is_not_copied_or_is_not_python_is_refused(problems):
    files = FILES | {"train.py": "def late():\n import a", "a.py": ""}
    assert problems(files | {"Dockerfile": FILES["Dockerfile"].replace(".", "train.py")}) == [
        "a.py: train.py imports it, but the Dockerfile does not COPY it"
    ]
    (problem,) = problems(files | {"a.py": "\n\ndef"})
    assert problem.startswith("a.py:3: Python cannot read")


def test_a_dockerignore_is_named_as_unchecked(problems):
    (note,) = problems(FILES | {".dockerignore": "*.py"}, fatal=False)
    assert note.startswith(".dockerignore: the build will obey it")


def test_check_runs_none_of_the_zip_and_rehearse_runs_it(tmp_path):
    script = f"open({str(tmp_path / 'ran')!r}, 'w'); exit(3)"
    path = write_zip(tmp_path / "a.zip", FILES | {"train.py": script})
    assert "keeps every rule" in run("-m", "rover.submission", "--check", path).stdout
    assert not (tmp_path / "ran").exists()
    rehearsal = run("-m", "rover.submission", "--rehearse", path, check=False)
    assert rehearsal.returncode and "exit status 3" in rehearsal.stderr
    assert (tmp_path / "ran").exists()
