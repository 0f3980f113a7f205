"""Proving that this environment can segment, and saying what to fix where it cannot."""

import importlib
import platform
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version

from abdomenct.core.errors import FULL_ENGINE_PACKAGES, NEEDS_FULL_ENGINE, AbdomenCTError, describe
from abdomenct.core.full_engine import has_full_engine
from abdomenct.core.home import home_folder
from abdomenct.core.progress import NO_LISTENER, Progress

# torchvision is here because it fails on import beside a torch of another release.
_MODULES_OF_PACKAGE = {
    "numpy": "numpy",
    "scipy": "scipy.ndimage",
    "SimpleITK": "SimpleITK",
    "pydicom": "pydicom",
    "highdicom": "highdicom",
    "matplotlib": "matplotlib.figure",
    "pillow": "PIL.Image",
    "filelock": "filelock",
    "jinja2": "jinja2",
    "submitit": "submitit",
    "tqdm": "tqdm",
    "requests": "abdomenct.models.https",
    "truststore": "truststore",
    "zlib-ng": "zlib_ng.gzip_ng",
    "torch": "torch",
    "torchvision": "torchvision",
    "batchgeneratorsv2": "batchgeneratorsv2",
    "nnunetv2": "abdomenct.models.nnunet.network",
    "openvino": "abdomenct.inference.openvino_network",
}


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str


def doctor(progress: Progress = NO_LISTENER) -> list[Check]:
    probes: dict[str, Callable[[], str]] = {
        "Packages": _packages,
        "Engine": _engine,
        "Models folder": _home,
        "CPU": _cpu,
        "GPU": _gpu,
        "Starter model": _starter,
    }
    checks = []
    for index, (name, probe) in enumerate(probes.items()):
        progress.update(f"Checking: {name}", index / len(probes))
        try:
            check = Check(name, True, probe())
        except Exception as error:  # A broken environment can fail in any way, and each is a finding.
            check = Check(name, False, describe(error))
        (progress.result if check.passed else progress.error)(f"{name}: {check.detail}", check=name)
        checks.append(check)
        if name == "Packages" and not check.passed:
            break
    return checks


def _packages() -> str:
    packages = [name for name in _MODULES_OF_PACKAGE if has_full_engine() or name not in FULL_ENGINE_PACKAGES]
    for package in packages:
        try:
            importlib.import_module(_MODULES_OF_PACKAGE[package])
        except Exception as error:
            raise AbdomenCTError(
                f"{package} cannot be imported ({error}); press 'Set up engine' in Slicer, or run "
                "'pip install .' in the repository with this Python."
            ) from error
    return ", ".join([f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in packages)])


def _engine() -> str:
    return "full" if has_full_engine() else "light: it drafts on the CPU, and does not train"


def _home() -> str:
    try:
        home_folder().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=home_folder()).close()
    except OSError as error:
        raise AbdomenCTError(f"{home_folder()} is not writable; set ABDOMENCT_HOME to a folder that is.") from error
    return str(home_folder())


def _cpu() -> str:
    from abdomenct.inference.openvino_network import prove_cpu

    return f"{prove_cpu()} ran a test convolution through OpenVINO"


def _gpu() -> str:
    from abdomenct.core.devices import installed_gpu
    from abdomenct.jobs.gpu import gpu_fault

    gpu = installed_gpu()
    if gpu is None:
        return "none found, so models run on the CPU"
    if not has_full_engine():
        return f"{gpu} is not used. It {NEEDS_FULL_ENGINE}"
    if fault := gpu_fault(gpu):
        raise AbdomenCTError(f"{fault}. Until then, models run on the CPU.")
    return f"{gpu} ran a test network in half precision"


def _starter() -> str:
    from abdomenct.inference.phantom import make_phantom
    from abdomenct.inference.predictor import Predictor
    from abdomenct.jobs.gpu import choose_device
    from abdomenct.models.catalogue import STARTER
    from abdomenct.models.loading import load_model

    model, device = load_model(STARTER), choose_device("auto")
    labels = Predictor(model, device).predict(make_phantom()[0])
    if not all(model.record.scheme.volumes_ml(labels).values()):
        raise AbdomenCTError(f"it missed an organ of the test phantom on {device}; reinstall the package.")
    return f"found all four organs of a test phantom on {device}"
