"""A baselines folder that is missing, unreadable or shared."""

import json
import shutil

import pytest
from support.project import HEADER, twice_test
from support.trace_device import twice_source

LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
CONFLICT = "<<<<<<< HEAD\n{}\n=======\n{}\n>>>>>>> other\n"
NO_GPU = "--gpuperf-device=cpu"


@pytest.mark.parametrize(("text", "said"), [(LFS_POINTER, "Git LFS pointer"), (CONFLICT, "merge conflict")])
def test_a_hardware_folder_with_no_readable_file_is_invalid(project, traces, text, said):
    project.update()
    (path,) = project.baselines
    path.write_text(text)
    project.gate(NO_GPU).ends("invalid", fails=True).says(said)
    against = project.gate(NO_GPU, f"--gpuperf-against={path.parent.name}")
    assert (against.status, said in against.output) == (pytest.ExitCode.USAGE_ERROR, True)


def test_an_architecture_does_not_leave_the_gate_by_being_unreadable(project):
    project.update("--gpuperf-arch=sm_80,sm_90")
    (path,) = project.path.glob("baselines/no-gpu-sm_80/*")
    path.write_text(LFS_POINTER)
    project.gate().ends("invalid", fails=True).says("no-gpu-sm_80")


def test_a_missing_folder_is_named(project):
    project.gate().ends("new").says(f"There is no baselines folder at {project.path / 'baselines'}", "To record")
    project.update()
    assert "baselines folder" not in project.gate().output


@pytest.mark.parametrize("options", [(), ("--gpuperf-baselines=baselines",)])
def test_a_run_from_a_subfolder_is_told_of_the_folder_above_and_how_to_use_it(project, monkeypatch, options):
    if not options:
        (project.path / "pytest.ini").unlink()
    (project.path / "sub").mkdir()
    for name in ("test_it.py", "twice.cu"):
        (project.path / name).rename(project.path / "sub" / name)
    project.update()
    monkeypatch.chdir("sub")
    run = project.gate(*options).ends("new")
    run.says(f"no baselines folder at {project.path}/sub/baselines, but there is one at {project.path}/baselines")
    (advice,) = (line for line in run.output.splitlines() if line.startswith("gpuperf: 1 new"))
    assert "--gpuperf-update" not in advice
    project.gate(*options, advice.split()[-1]).ends("unchanged")


class Sharer:
    """One of several projects. Their files have one name, and their tests differ."""

    def __init__(self, project, monkeypatch, name, folder, size):
        self._project, self._monkeypatch, self._folder = project, monkeypatch, folder
        self.root = project.path / name
        project.write(f"{name}/pytest.ini", "[pytest]\naddopts = --import-mode=importlib\ntestpaths = test_it.py\n")
        project.write(f"{name}/twice.cu", twice_source())
        self.tests(twice_test(f"test_{size}", n=size), twice_test(f"test_{size}_more", n=4 * size))

    def tests(self, *bodies):
        (self.root / "test_it.py").write_text(HEADER + "".join(bodies))

    def run(self, *options):
        self._monkeypatch.chdir(self.root)
        run = self._project.run(f"--gpuperf-baselines={self._project.path / self._folder}", *options)
        assert run.status == 0, run.output
        return run


def stored_tests(folder):
    return sorted(json.loads(path.read_text())["test"].partition("::")[2] for path in folder.glob("*/*.json"))


@pytest.mark.parametrize(
    ("one", "other", "folder"),
    [("a", "b", "shared"), ("a", "b", "a/baselines"), ("a", "a/b", "a/baselines"), ("a", "a/b", "a/b/baselines")],
)
def test_projects_that_share_a_folder_prune_only_their_own(project, monkeypatch, one, other, folder):
    one, other = Sharer(project, monkeypatch, one, folder, 256), Sharer(project, monkeypatch, other, folder, 512)
    for sharer in (one, other):
        sharer.run("--gpuperf-update")
    for sharer, size in ((one, 256), (other, 512)):
        assert "no longer exists" not in sharer.run("--gpuperf").output
        sharer.tests(twice_test(f"test_{size}", n=size))
        sharer.run("--gpuperf-prune")
    assert stored_tests(project.path / folder) == ["test_256", "test_512"]


def test_a_project_does_not_adopt_the_baseline_of_anothers_living_test(project, monkeypatch):
    one, other = (Sharer(project, monkeypatch, name, "shared", 256) for name in "ab")
    one.run("--gpuperf-update")
    other.tests(twice_test("test_alike", n=256))
    other.run("--gpuperf").ends("new")
    one.tests(twice_test("test_renamed", n=256))
    one.run("--gpuperf").ends("unchanged")


def test_the_files_of_a_project_that_is_not_checked_out_are_kept(project, monkeypatch):
    one, other = Sharer(project, monkeypatch, "a", "shared", 256), Sharer(project, monkeypatch, "b", "shared", 512)
    other.run("--gpuperf-update")
    shutil.rmtree(other.root)
    one.run("--gpuperf-prune").says("test_512 may be another project's")
    assert stored_tests(project.path / "shared") == ["test_512", "test_512_more"]


@pytest.mark.parametrize(("folder", "left"), [("a/tests/baselines", 1), ("shared", 2)])
def test_a_file_that_names_no_project_is_pruned_only_inside_this_one(project, monkeypatch, folder, left):
    one = Sharer(project, monkeypatch, "a", folder, 256)
    one.run("--gpuperf-update")
    for path in (project.path / folder).glob("*/*.json"):
        document = json.loads(path.read_text())
        del document["project"]
        path.write_text(json.dumps(document))
    one.tests(twice_test("test_256", n=256))
    one.run("--gpuperf-prune")
    assert len(stored_tests(project.path / folder)) == left
