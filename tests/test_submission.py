import importlib.metadata
import io
import os
import re
import shutil
import stat
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest
from helpers import PLATFORM, ROOT, load_policy, metrics, run
from packaging.requirements import Requirement

from rover.errors import RoverError
from rover.submission import archive
from rover.submission.__main__ import rehearse

GOOD = "FROM arena-base\nCOPY . /submission\n{}\nUSER 10000:10000\n"
FILES = {"Dockerfile": GOOD.format(""), "train.py": "", "README.md": ""}
PINS = dict(re.findall(r"(\w+)==(\S+)", (ROOT / "Dockerfile").read_text()))


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as packed:
        for name, content in files.items():
            packed.writestr(name, content)
    return path


@pytest.fixture
def problems(tmp_path):
    return lambda files: list(
        map(str, archive.check(write_zip(tmp_path / "a.zip", files), "a.zip"))
    )


def test_our_zip_is_reproducible_lean_and_within_the_rules(tmp_path):
    first, second = tmp_path / "1.zip", tmp_path / "2.zip"
    archive.build(first)
    archive.build(second)
    assert first.read_bytes() == second.read_bytes()
    assert archive.check(first, "ours") == []
    entries = zipfile.ZipFile(first).infolist()
    assert {entry.date_time for entry in entries} == {(1980, 1, 1, 0, 0, 0)}
    assert not [
        entry for entry in entries if re.search("tests/|report|benchmark|pyc", entry.filename)
    ]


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
        ("RUN apt-get install -y git", "exact versions"),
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
    assert "at most 32 MiB" in str(archive.check(tmp_path / "a.zip", "a.zip")[0])


def test_a_file_that_is_no_zip_is_refused(policy_file):
    with pytest.raises(RoverError, match="cannot be read as a ZIP"):
        archive.check(policy_file, "a.zip")


def test_a_rehearsal_fails_if_training_does_or_leaves_no_policy(tmp_path):
    for script, cause in (("import missing_module", "missing_module"), ("", "no such file")):
        with pytest.raises(RoverError, match=cause):
            rehearse(write_zip(tmp_path / "a.zip", FILES | {"train.py": script}), 5)


def test_the_command_builds_checks_and_rehearses(tmp_path):
    flags = ("--output", tmp_path / "entry.zip", "--seconds", 10)
    printed = run("-m", "rover.submission", *flags, env={"PYTHONPATH": str(PLATFORM)}).stdout
    assert "ticks on the contest simulator, and a valid policy" in printed
    assert [path.name for path in tmp_path.iterdir()] == ["entry.zip"]


def test_the_dockerfile_pins_the_versions_that_are_tested():
    assert {name: importlib.metadata.version(name) for name in PINS} == PINS


def link_distribution(name, site, with_dependencies):
    distribution = importlib.metadata.distribution(name)
    for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
        if not (site / top).exists():
            (site / top).symlink_to(distribution.locate_file(top))
    for requirement in map(Requirement, (distribution.requires or []) if with_dependencies else []):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            link_distribution(requirement.name, site, True)


@pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("setpriv"), reason="needs root and setpriv"
)
def test_the_unpacked_zip_trains_as_the_platforms_user_with_the_images_packages():
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        root.chmod(0o755)
        for name, mode in (("site", 0o755), ("tmp", 0o777), ("output", 0o777)):
            (root / name).mkdir()
            (root / name).chmod(mode)
        archive.build(root / "entry.zip")
        zipfile.ZipFile(root / "entry.zip").extractall(root / "submission")
        for name in ("torch", "numpy", *PINS):
            link_distribution(name, root / "site", with_dependencies=name not in PINS)
        # The one capability lets it read an interpreter under root's home. It writes nothing more.
        user = "--reuid 10000 --regid 10000 --clear-groups "
        user += "--inh-caps +dac_read_search --ambient-caps +dac_read_search"
        flags = ["--seconds", "15", "--workers", "2", "--slots", "16", "--output", root / "output"]
        finished = subprocess.run(
            [
                shutil.which("setpriv"),
                *user.split(),
                sys.executable,
                "-S",
                root / "submission" / "train.py",
                *flags,
            ],
            env={"PYTHONPATH": f"{root / 'site'}:{PLATFORM}", "TMPDIR": str(root / "tmp")},
            cwd="/",
            capture_output=True,
            text=True,
        )
        assert finished.returncode == 0, finished.stderr
        assert "Restarting" not in finished.stderr
        assert (root / "output" / "policy.safetensors").stat().st_uid == 10000
        assert metrics(root / "output")[-1]["best_score"] > 1
        load_policy(root / "output")


def test_the_wheel_holds_working_commands(tmp_path, policy_file):
    run("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path)
    site = tmp_path / "site"
    run(
        "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, *tmp_path.glob("*.whl")
    )
    outside = {"cwd": tmp_path, "env": {"PYTHONPATH": f"{site}:{PLATFORM}"}}
    run(site / "bin" / "rover-train", "--seconds", 1, "--output", "run", **outside)
    assert (
        "trials 1" in run(site / "bin" / "rover-evaluate", "run", "--trials", 1, **outside).stdout
    )
    run("-c", "from rover.submission import archive; archive.build('installed.zip')", **outside)
    archive.build(tmp_path / "checkout.zip")
    assert (tmp_path / "installed.zip").read_bytes() == (tmp_path / "checkout.zip").read_bytes()
    assert (site / "rover" / "report" / "page.html").exists()
