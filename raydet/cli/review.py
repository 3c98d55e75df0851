"""`raydet data review`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from raydet.cli.options import CocoAngle, Device, Encoding, Ignore, Images, LabelFormat, Names, Rename, pairs
from raydet.errors import UserError
from raydet.hints import LOCAL_FILES


def review(
    path: Annotated[Path, typer.Argument(help="A data set, or with --unlabelled a folder of images.")],
    source: Annotated[str, typer.Argument(help="A run folder or a bundle.")],
    out: Annotated[Path, typer.Option(help="A new folder for the list, the page and the tasks.")],
    unlabelled: Annotated[bool, typer.Option("--unlabelled", help="Choose images to label next.")] = False,
    top: Annotated[int, typer.Option(min=1, help="How many the page shows, or are chosen to label.")] = 100,
    split: Annotated[
        str | None, typer.Option(help="train, val or test.", show_default="all but test")
    ] = None,
    url_prefix: Annotated[
        str, typer.Option(help="What comes before an image's name in its address in Label Studio.")
    ] = LOCAL_FILES,
    format: LabelFormat = None,
    encoding: Encoding = None,
    images: Images = None,
    names: Names = None,
    coco_angle: CocoAngle = None,
    rename: Rename = None,
    ignore: Ignore = None,
    device: Device = "auto",
) -> None:
    """Rank the labels that are probably wrong or missing, or the images to label next."""
    import raydet
    from raydet.data.io.legend import Legend

    options = {
        "top": top,
        "rename": pairs(rename, "OLD=NEW"),
        "ignore": ignore or (),
        "url_prefix": url_prefix,
        "device": device,
    }
    if unlabelled:
        if any([split, format, encoding, images, names, coco_angle]):
            raise UserError(
                "--unlabelled takes all the images of a folder. Leave out the options that are about labels: "
                "--split, --format, --encoding, --images, --names and --coco-angle."
            )
        result = raydet.review_unlabelled(path, source, out, **options)
    else:
        legend = Legend(names, coco_angle, format=format, encoding=encoding, images=images)
        result = raydet.review(path, source, out, split=split, legend=legend, **options)
    reviewed = len(result.dataset.samples)
    kinds = Counter(one.kind for one in result.suspects[:top]).most_common()
    counts = ", ".join(f"{count} {kind}" for kind, count in kinds) or "nothing"
    print(f"{len(result.suspects)} to look at in {reviewed} images. On the page: {counts}.\n")
    print(f"Page   {out / 'review.html'}\nList   {out / 'review.csv'}\nTasks  {out / 'tasks.json'}")
