"""What the tests of the submission share."""

import shutil
import zipfile

from helpers import ROOT

GOOD = "FROM arena-base\nCOPY . /submission\n{}\nUSER 10000:10000\n"
FILES = {"Dockerfile": GOOD.format(""), "train.py": "", "README.md": ""}


def write_zip(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as packed:
        for name, content in files.items():
            packed.writestr(name, content)
    return path


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def copy_project(folder):
    """One that a test may edit, with the PTX that has been compiled."""
    ignore = shutil.ignore_patterns("*.pyc", "*.nb?")
    shutil.copytree(ROOT / "rover", folder / "rover", ignore=ignore)
    for path in (*ROOT.glob("*.py"), ROOT / "Dockerfile", ROOT / "README.md"):
        shutil.copy(path, folder)
    return folder
