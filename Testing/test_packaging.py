import re
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("module", re.findall(r"add_subdirectory\((\w+)\)", (ROOT / "CMakeLists.txt").read_text()))
def test_cmake_ships_every_file_of_each_module(module):
    lists = re.findall(r"set\(MODULE_PYTHON_\w+(.*?)\)", (ROOT / module / "CMakeLists.txt").read_text(), re.DOTALL)
    files = [path for path in (ROOT / module).rglob("[!.]*") if path.is_file() and "__pycache__" not in path.parts]
    assert {*" ".join(lists).split(), "CMakeLists.txt"} == {
        path.relative_to(ROOT / module).as_posix() for path in files
    }


def test_slicers_engine_installs_what_the_package_needs():
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert (ROOT / "AbdomenCT1K/AbdomenCT1KLib/engine-requirements.txt").read_text().splitlines() == needed
