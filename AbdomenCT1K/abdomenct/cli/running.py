"""The commands that run a network: demo, doctor, segment and train."""

from argparse import Namespace

import abdomenct
from abdomenct.cli.arguments import (
    Commands,
    add_command,
    add_computers,
    add_device,
    add_draft_options,
    add_model_choice,
    add_preset,
    computers,
    draft_options,
)
from abdomenct.cli.printers import summarise_cases
from abdomenct.core.progress import Progress


def add_commands(commands: Commands) -> None:
    demo = add_command(commands, "demo", "segment one scan with the starter model and draw the result", _demo)
    demo.add_argument("scan", nargs="?", metavar="SCAN", help="default: a public sample, or a phantom when offline")
    demo.add_argument("-o", "--output", metavar="DIR", default="abdomenct-demo", help="default: %(default)s")

    add_command(commands, "doctor", "prove that this computer can segment, and say what to fix", _doctor)

    segment = add_command(commands, "segment", "segment a scan or a folder of scans", _segment)
    segment.add_argument(
        "scans",
        metavar="INPUT",
        help="a NIfTI, NRRD or MHA file, a DICOM folder or any file of a series, or a folder of them",
    )
    segment.add_argument("-o", "--output", required=True, help="a .nii.gz or .seg.nrrd file, or a folder")
    segment.add_argument("--scheme", metavar="NAME_OR_FILE", help="the label scheme, in place of the model's own")
    segment.add_argument("--format", default="nii.gz", help="in an output folder: nii.gz (default), seg.nrrd, ...")
    segment.add_argument("--overwrite", action="store_true", help="replace existing label files, edited ones too")
    add_model_choice(segment)
    add_draft_options(segment)
    add_computers(segment)

    train = add_command(commands, "train", "train an nnU-Net model on a project, or resume its training", _train)
    train.add_argument("project", metavar="PROJECT", help="the project's folder")
    train.add_argument("-o", "--output", metavar="MODEL", required=True, help="the model's folder")
    add_preset(train)
    train.add_argument("--teacher", metavar="MODEL", help="learn this model's labels, on scans labelled or not")
    add_device(train)


def _demo(arguments: Namespace, progress: Progress) -> bool:
    abdomenct.demo(arguments.scan, arguments.output, progress)
    return True


def _doctor(_arguments: Namespace, progress: Progress) -> bool:
    return all(check.passed for check in abdomenct.doctor(progress))


def _segment(arguments: Namespace, progress: Progress) -> bool:
    results = abdomenct.segment(
        arguments.scans,
        arguments.output,
        arguments.model,
        arguments.locator,
        file_format=arguments.format,
        overwrite=arguments.overwrite,
        scheme=arguments.scheme,
        progress=progress,
        **computers(arguments),
        **draft_options(arguments),
    )
    return results[0].status != "failed" if len(results) == 1 else summarise_cases(results, progress)


def _train(arguments: Namespace, progress: Progress) -> bool:
    folder = abdomenct.train(
        arguments.project,
        arguments.output,
        arguments.preset,
        arguments.epochs,
        arguments.device,
        progress,
        arguments.teacher,
    )
    progress.result(f"The model is in {folder}, with its loss curve in loss.png.", model=str(folder))
    return True
