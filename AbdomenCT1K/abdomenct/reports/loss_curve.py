"""A training's loss, as a picture and a table."""

from pathlib import Path

from matplotlib.figure import Figure

from abdomenct.core.files.atomic import atomic_file


def write_loss_curve(folder: Path, losses: list[float], planned_epochs: int) -> None:
    with atomic_file(folder / "loss.csv") as partial:
        partial.write_text("epoch,loss\n" + "".join(f"{epoch},{loss}\n" for epoch, loss in enumerate(losses, 1)))
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(range(1, len(losses) + 1), losses, marker=".")
    axes.set(xlabel="Epoch", ylabel="Training loss (cross-entropy minus Dice)", xlim=(0, planned_epochs + 1))
    axes.grid(alpha=0.3)
    with atomic_file(folder / "loss.png") as partial:
        figure.savefig(partial)
