"""Building the engine's environment with uv. Slicer's own packages are not changed."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.home import home_folder
from AbdomenCT1KLib.logic.job import Command, ProcessJob

_REQUIREMENTS = Path(__file__).parents[1] / "engine-requirements.txt"
# To uv, a build for the wrong GPU satisfies the requirement as well as the right one.
_FRESH_TORCH = ("--reinstall-package", "torch", "--reinstall-package", "torchvision")


def start_setup(startup_environment: Mapping[str, str]) -> ProcessJob:
    """The job's value is the path of the new Python. Run again, it repairs what is there."""
    tools, folder = home_folder().absolute() / "uv", home_folder().absolute() / "engine"
    windows = sys.platform == "win32"
    uv = str(tools / "bin" / ("uv.exe" if windows else "uv"))
    python = str(folder / ("Scripts/python.exe" if windows else "bin/python"))
    # "auto" takes the torch build that fits the GPU from PyTorch's index. Set empty, the usual index serves.
    settings = {"UV_TORCH_BACKEND": "auto", "UV_SYSTEM_CERTS": "1"} | dict(startup_environment)
    environment = {name: value for name, value in settings.items() if value}
    commands = [
        Command(
            [sys.executable, "-m", "pip", "install", "--upgrade", "--target", str(tools), "uv"],
            dict(os.environ),
            "Step 1 of 3, fetching the installer",
        ),
        Command(
            [uv, "venv", "--no-project", "--allow-existing", "--python", _python_request(), str(folder)],
            environment,
            "Step 2 of 3, making a Python environment",
        ),
        Command(
            [uv, "pip", "install", "--python", python, "--requirements", str(_REQUIREMENTS), *_FRESH_TORCH],
            environment,
            "Step 3 of 3, installing PyTorch and nnU-Net (up to 3 GB)",
        ),
    ]
    return ProcessJob().start(commands, finish=lambda: python)


def _python_request() -> str:
    if sys.platform == "darwin":
        # Slicer may run under Rosetta, but torch is built only for Apple's own processors.
        arm = subprocess.run(["/usr/sbin/sysctl", "-n", "hw.optional.arm64"], capture_output=True, check=False)
        if arm.stdout.strip() != b"1":
            raise AbdomenCTError(
                "PyTorch is no longer built for Macs with Intel processors; draft on another computer."
            )
        return "cpython-3.12-macos-aarch64-none"
    return ">=3.11,<3.14"
