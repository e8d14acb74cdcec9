"""What counts as today's code in the run of an old revision. An audit hook cannot be removed, so each is a process."""

import json
import subprocess
import sys

import pytest

PROGRAM = """
import sys
from pathlib import Path
from pytest_gpuperf.revisions.isolation import Isolation, Places
checkout, tree, site = map(Path, sys.argv[1:4])
sys.path.append(str(site))

class EditableFinder:
    def find_spec(name, path, target=None):
        import importlib.machinery
        return importlib.machinery.PathFinder.find_spec(name, [str(checkout)]) if path is None else None
sys.meta_path.append(EditableFinder)

places = Places(str(checkout), str(tree), "", "/nowhere", ["src/wheeled"], sys.prefix, ["src/spaced/kernel.py"])
isolation = Isolation(places)
isolation.install()
exec(sys.argv[4])
print(isolation.take_leak())
"""


@pytest.fixture
def outcome(tmp_path):
    checkout, tree, site = tmp_path / "my checkout", tmp_path / "aside" / "tree", tmp_path / "site"
    origin = json.dumps({"url": checkout.as_uri(), "dir_info": {}})
    files = {
        checkout: {"lib/__init__.py": "", "lib/part.py": "AGE = 'new'", "k.cu": "new", "same.cu": "", "data.npy": "1"},
        tree: {"lib/__init__.py": "", "lib/part.py": "AGE = 'old'", "k.cu": "old", "same.cu": ""},
        site: {"own.py": "", "other.py": "", "own-1.dist-info/RECORD": "own.py,,"},
    }
    files[checkout]["generated.py"] = ""
    files[checkout]["src/wheeled/api.py"] = files[site]["wheeled/api.py"] = "import wheeled_cuda"
    files[site] |= {"wheeled_cuda.py": "", "wheeled-1.dist-info/RECORD": "wheeled/api.py,,\nwheeled_cuda.py,,"}
    files[checkout]["src/spaced/kernel.py"] = files[site]["spaced/kernel.py"] = "BLOCK = 64"
    files[site]["namesake/kernel.py"] = "BLOCK = 32"
    files[site]["own-1.dist-info/direct_url.json"] = origin
    for folder, texts in files.items():
        for name, text in texts.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)

    def run(statement):
        command = [sys.executable, "-B", "-c", PROGRAM, checkout, tree, site, statement]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tree.parent)
        return (done.stdout + done.stderr).strip()

    return run


@pytest.mark.parametrize(
    ("statement", "said"),
    [
        ("import lib.part; print(lib.part.AGE)", "old\nNone"),
        ("import other; (checkout / 'same.cu').read_text(); (checkout / 'data.npy').read_bytes()", "None"),
        ("(tree / 'generated.py').symlink_to(checkout / 'generated.py'); import generated", "it reads today's"),
        ("import namesake.kernel; print(isolation.take_leak())", "None\nNone"),
        ("import spaced.kernel", "it imports spaced.kernel from"),
        ("(checkout / 'k.cu').read_text()", "it reads today's"),
        ("import generated", "it reads today's"),
        ("import wheeled_cuda", "it imports wheeled_cuda from"),
        ("import own", "it imports own from"),
    ],
)
def test_todays_code_is_replaced_or_noticed(outcome, statement, said):
    assert outcome(statement).startswith(said)
