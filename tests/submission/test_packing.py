"""Which files and settings go into the ZIP."""

import importlib.metadata
import re
import subprocess
import tomllib

import pytest
from helpers import ROOT, run
from submissions import FILES, GOOD, copy_project, write_files

from rover.run import recipe
from rover.sim.physics import kernel
from rover.submission import archive, defaults, sources
from rover.system.errors import RoverError
from rover.training.settings import Settings

SETTINGS = "rover/training/settings.py"


@pytest.fixture
def project(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    return write_files(tmp_path, FILES | {".gitignore": "local*\n", "local.py": ""})


def test_our_zip_is_reproducible_lean_and_within_the_rules(tmp_path):
    files, _ = sources.gather()
    first, second = tmp_path / "1.zip", tmp_path / "2.zip"
    archive.write(first, files)
    archive.write(second, dict(reversed(files.items())))
    assert first.read_bytes() == second.read_bytes()
    assert archive.read(first, "ours").problems == []
    home_only = r"tests/|benchmarks/|rover/(report|experiment|submission|sim/env\.|sim/scene)"
    assert not [name for name in files if re.match(home_only, name)]
    read_by_name = {path.resolve().relative_to(ROOT.resolve()) for path in kernel._SOURCES}
    assert set(map(str, read_by_name)) <= files.keys()


def test_what_train_imports_or_the_dockerfile_names_is_packed_and_nothing_else(project):
    needed = {
        "train.py": "import mine\ndef late():\n from ideas import bonus",
        "mine.py": "import pack.inner",
        "pack/__init__.py": "",
        "pack/inner.py": "from . import near",
        "pack/near.py": "",
        "ideas/bonus.py": "",
        "tables/a.csv": "1\r\n",
        "Dockerfile": GOOD.format("COPY tables /submission/tables"),
    }
    stray = ("scratch.py", "pack/old.py", "tables/.env", "tables/local.csv", "tables/id_rsa")
    write_files(project, needed | dict.fromkeys(stray, ""))
    (project / "tables" / "link").symlink_to(project / "pack")
    files, notes = sources.gather(project)
    assert files.keys() == {*needed, "README.md"}
    assert files["tables/a.csv"] == b"1\r\n"
    assert notes == [
        "Left out tables/id_rsa: its name looks like a secret's.",
        "Left out tables/link: it is behind a symbolic link.",
        "Left out tables/local.csv: git ignores it.",
    ]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("local", "git ignores"), ("link/a", "symbolic link"), ("keys", "line 1 looks like a secret")],
)
def test_a_file_that_may_not_be_packed_is_named_and_refused_if_copy_names_it(project, name, cause):
    script, secret = f"import {name.replace('/', '.')}", f"WANDB_API_KEY = '{'0a' * 20}'"
    write_files(project, {"train.py": script, "real/a.py": "", "keys.py": secret})
    (project / "link").symlink_to("real")
    files, (note,) = sources.gather(project)
    assert files.keys() == FILES.keys() and re.match(f"Left out {name}.py: .*{cause}", note)
    write_files(project, {"Dockerfile": GOOD.format(f"COPY {name}.py /submission/")})
    with pytest.raises(RoverError, match=f"needs {name}.py.*{cause}"):
        sources.gather(project)


def test_a_runs_recipe_is_packed_without_what_belongs_to_its_machine(tmp_path):
    home = Settings(seconds=120.0, workers=2, device="cpu", simulator="embedded", gamma=0.91)
    (tmp_path / recipe.RECIPE_NAME).write_text(recipe.to_toml(recipe.values_of(home)))
    files, lines = defaults.submitted(tmp_path)
    packed = tomllib.loads(files["submitted.toml"].decode())
    assert packed["gamma"] == 0.91
    assert not packed.keys() & set(recipe.MACHINE)
    assert re.search("Left out .*seconds = 120.0, .*simulator = embedded", lines[0])
    assert f"Budget on the platform: {Settings().seconds:,g} s" in lines[1]
    assert re.search(f"From {tmp_path}:.*gamma=0.91", " ".join(lines), re.S)


@pytest.mark.parametrize(
    ("words", "text", "cause"),
    [
        ((), "init = 'run'", "init = run cannot be submitted"),
        ((), "leave_out = 'fold-a'", "leave_out = fold-a cannot be submitted"),
        ((), "gama = 0.9", "did you mean 'gamma'"),
        (("--check", "a.zip"), "", "only one of"),
        (("--recipe", "other.toml"), "", "conflict"),
        (("--secnds", 5), "", "--secnds"),
    ],
)
def test_a_mistake_is_refused_before_torch_loads(tmp_path, words, text, cause):
    write_files(tmp_path, {"r.toml": text, "torch.py": "exit('torch was loaded')"})
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(ROOT)}, "check": False}
    refusal = run("-m", "rover.submission", "--recipe", "r.toml", *words, **options)
    assert refusal.returncode and cause in refusal.stderr
    assert not list(tmp_path.glob("*.zip"))


def test_edits_to_settings_py_are_shown_or_refused(tmp_path):
    source = (copy_project(tmp_path) / SETTINGS).read_text()

    def submit(field, recipe_text=""):
        edited = source.replace("    @property", f"    {field}\n\n    @property", 1)
        write_files(tmp_path, {SETTINGS: edited, "r.toml": recipe_text, "train.py": "exit(1)"})
        words = ("-B", "-m", "rover.submission", "--recipe", "r.toml")
        finished = run(*words, cwd=tmp_path, env={"PYTHONPATH": ""}, check=False)
        return finished.stdout + finished.stderr

    shown = submit("clip: float = 0.31; seconds: float = 7140.0; bonus: int = 3")
    assert "7,140 s, which only a two-hour round allows" in shown
    assert re.search(f"From {SETTINGS}:.*clip=0.31.*bonus=3", shown, re.S)
    assert f"{SETTINGS}: init = run cannot be" in submit("init: Path | None = Path('run')")
    assert "looks in /output" in submit("output: Path = Path('runs')")
    assert "none of this machine's files" in submit("table: Path | None = None", "table = 'a'")


def test_the_dockerfile_pins_the_versions_that_are_tested():
    pins, at_home, compiler = (
        set(re.findall(r"([\w-]+)==(\S+)", (ROOT / name).read_text()))
        for name in ("Dockerfile", "requirements.txt", "requirements-cuda.txt")
    )
    assert compiler <= pins <= at_home | compiler
    assert {(name, importlib.metadata.version(name)) for name, _ in pins - compiler} <= pins
