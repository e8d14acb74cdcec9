import shutil
import subprocess
import sys
import zipfile

from support import REPOSITORY


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        REPOSITORY / "pytest_gpuperf", source / "pytest_gpuperf", ignore=shutil.ignore_patterns("__pycache__")
    )
    expected = {str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    assert expected <= set(zipfile.ZipFile(next(source.glob("dist/*.whl"))).namelist())
