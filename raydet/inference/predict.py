"""A bundle's boxes for many images, written as they come."""

from collections.abc import Iterator, Sequence
from os.path import commonpath, normpath
from pathlib import Path

from rich.console import Console
from rich.progress import track

from raydet.boxes import Detections
from raydet.data.names import IMAGE_SUFFIXES, list_files
from raydet.data.predictions import write_predictions
from raydet.errors import UserError
from raydet.files import atomic
from raydet.inference.bundle import load_bundle
from raydet.inference.draw import draw
from raydet.inference.heatmap import draw_heat

DRAWN = ".boxes.jpg"  # added to the image's whole name, so that a picture never replaces an image
HEAT = ".heat.jpg"


def predict(
    bundle: Path | str,
    sources: Sequence[Path | str],
    out: Path | str,
    draw_to: Path | str | None = None,
    min_score: float | None = None,
    heatmaps_to: Path | str | None = None,
) -> int:
    """Write the boxes for images and folders of images to the CSV file `out`, and return how many there are.

    `draw_to` is a folder for pictures of the boxes, and `heatmaps_to` for pictures of where each member
    looked. An unreadable image costs no other's result: they are all written before the `UserError` that
    lists it.
    """
    out, pictures = Path(out), Path(draw_to) if draw_to else None
    images = _by_name([Path(source) for source in sources])
    if out.suffix.lower() in IMAGE_SUFFIXES or out.is_dir():
        raise UserError(f"{out}: the boxes are written as CSV. Name a .csv file.")
    ensemble, faults, counts = load_bundle(bundle), [], []

    def results() -> Iterator[tuple[str, Detections]]:
        console = Console(stderr=True)
        for name, path in track(
            images.items(), "Predicting", console=console, disable=not console.is_terminal
        ):
            try:
                image = ensemble.read(path)
            except UserError as error:
                faults.append(str(error))
                continue
            found = ensemble.predict(image, min_score)
            if pictures:
                with atomic(pictures / f"{name}{DRAWN}") as scratch:
                    draw(image, found, ensemble.classes).save(scratch, quality=92)
            if heatmaps_to:
                for member, detector in ensemble.members.items():
                    with atomic(Path(heatmaps_to) / f"{name}.{member}{HEAT}") as scratch:
                        draw_heat(detector, image).save(scratch, quality=92)
            counts.append(len(found))
            yield name, found

    write_predictions(out, ensemble.classes, results())
    if faults:
        raise UserError(
            "\n  ".join([f"{out} holds {len(counts)} of {len(images)} images. Left out:", *faults])
        )
    return sum(counts)


def _by_name(sources: Sequence[Path]) -> dict[str, Path]:
    """Each image under its path below the folder that the sources share, so that no two names clash."""
    roots, files = [], []
    for source in sources:
        if not source.exists():
            raise UserError(f"{source}: no such file or folder. Check the path.")
        source = Path(normpath(source.absolute()))
        found = (
            [
                file
                for file in list_files(source, IMAGE_SUFFIXES).values()
                if not file.name.endswith((DRAWN, HEAT))
            ]
            if source.is_dir()
            else [source]
        )
        if not found:
            raise UserError(f"{source}: holds no JPEG, PNG, BMP, WebP or TIFF image. Check the path.")
        roots.append(source if source.is_dir() else source.parent)
        files += found
    root = commonpath(roots)
    return {file.relative_to(root).as_posix(): file for file in files}
