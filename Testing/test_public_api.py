"""What type checkers and editors see of the package, and what importing it costs."""

import ast
import inspect
import os
import subprocess
import sys
import typing
from pathlib import Path

import pytest

import abdomenct


def test_the_names_at_run_time_are_those_that_a_type_checker_imports():
    """``import a as a`` under TYPE_CHECKING is how a typed package exports a name. __getattr__ must stay unseen."""
    tree = ast.parse(Path(abdomenct.__file__).read_text(encoding="utf-8"))
    [branches] = [node for node in tree.body if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"]
    exported = {alias.asname: (node.module, alias.name) for node in branches.body for alias in node.names}
    assert sorted(exported) == sorted(abdomenct.__all__) and "predict" in dir(abdomenct)
    for name, (module, original) in exported.items():
        assert name == original and getattr(abdomenct, name) is getattr(sys.modules[module], name)
    assert not [node for node in tree.body if isinstance(node, ast.FunctionDef)]


@pytest.mark.parametrize("name", abdomenct.__all__)
def test_no_public_parameter_or_result_is_untyped(name):
    public = getattr(abdomenct, name)
    members = vars(public).items() if inspect.isclass(public) else [(name, public)]
    for label, function in members:
        if inspect.isfunction(function) and (label == "__init__" or not label.startswith("_")):
            signature = inspect.signature(function)
            # A result event's further fields are free, as its **data.
            named = [parameter for parameter in signature.parameters.values() if parameter.name not in ("self", "data")]
            kinds = [parameter.annotation for parameter in named]
            assert not [kind for kind in (*kinds, signature.return_annotation) if kind in (typing.Any, signature.empty)]


def test_importing_the_package_loads_no_library_and_none_of_its_modules():
    script = "import sys, abdomenct; print([name for name in sys.modules if name.startswith(('abdomenct.', 'numpy'))])"
    environment = os.environ | {"PYTHONPATH": str(Path(abdomenct.__file__).parents[1])}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "[]\n"


@pytest.mark.skipif(sys.platform != "linux", reason="The report is that of GNU's OpenMP.")
def test_torchs_threads_sleep_while_they_wait_unless_the_user_chooses():
    environment = os.environ | {"PYTHONPATH": str(Path(abdomenct.__file__).parents[1]), "OMP_DISPLAY_ENV": "verbose"}

    def printed(script):
        command = [sys.executable, "-c", script]
        return subprocess.check_output(command, env=environment, text=True, stderr=subprocess.STDOUT)

    del environment["OMP_WAIT_POLICY"]
    assert "GOMP_SPINCOUNT = '0'" in printed("import abdomenct, torch")
    environment["OMP_WAIT_POLICY"] = "ACTIVE"
    assert printed("import abdomenct, os; print(os.environ['OMP_WAIT_POLICY'])") == "ACTIVE\n"
