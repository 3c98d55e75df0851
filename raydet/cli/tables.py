"""Scores as tables on stdout."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from raydet.ensemble import Fusion
    from raydet.judging.evaluate import Evaluation
    from raydet.metrics import Scores
    from raydet.metrics.mistakes import Alarms
    from raydet.tuning.tune import Tuned

ADVICE = "Check the labels with `raydet data check`, add images, or train for more epochs."


def print_scores(rows: Mapping[str, "Scores"], title: str) -> None:
    """One row per detector."""
    by_point: dict[str, list[str]] = {}
    for name, scores in rows.items():
        by_point.setdefault(scores.operating_point, []).append(name)
    points = [
        f"{point} ({', '.join(names)})" if len(by_point) > 1 else point for point, names in by_point.items()
    ]
    print_table(
        title,
        ["Detector", "mAP50", "11-pt", "mAP75", "mAP50-95", "LaECE", "P", "R", "F1"],
        {
            name: [s.map50, s.map50_11pt, s.map75, s.map50_95, s.laece, s.precision, s.recall, s.f1]
            for name, s in rows.items()
        },
        f"P, R and F1 are at {' or '.join(points)}.",
    )


def print_classes(scores: "Scores", title: str) -> None:
    """One row per class."""
    print_table(
        title,
        ["Class", "Objects", "AP50", "AP75", "LaECE", "P", "R", "F1", "Threshold"],
        {
            name: [s.objects, s.ap50, s.ap75, s.laece, s.precision, s.recall, s.f1, s.threshold]
            for name, s in scores.per_class.items()
        },
    )


def print_alarms(rows: Mapping[str, "Alarms"]) -> None:
    for name, alarms in rows.items():
        flags = f", and flags {alarms.flagged} of the {alarms.clean_images} images that have no object"
        print(
            f"{name} raises {alarms.per_image:.2f} false alarms an image{flags * (alarms.clean_images > 0)}."
        )


def print_gains(result: "Evaluation") -> None:
    print(
        f"\nmAP50 in points, against {next(iter(result.scores))}. Intervals are paired, over {result.blocks}."
    )
    for name, gain in result.gains.items():
        verdict = "one image gives no interval"
        if gain.interval:
            low, high = (100 * end for end in gain.interval)
            word = "better" if low > 0 else "worse" if high < 0 else "these images cannot tell them apart"
            verdict = f"95% interval {low:+.1f} to {high:+.1f}: {word}"
        print(f"{name}  {100 * gain.map50:+.1f}, {verdict}")


def print_choice(fusion: "Fusion") -> None:
    print(f"Ensemble  {' + '.join(fusion.members)}: {fusion.recipe}")
    for name, why in fusion.selection.left_out.items():
        print(f"Left out  {name}: {why}")


def print_doubts(scores: "Scores") -> None:
    """Of the ensemble on val, if it has not learnt every class."""
    from raydet.data.faults import listing

    if scores.learnt_nothing:
        print(f"Unusable  It has learnt nothing: val mAP50 is {scores.map50:.3f}. {ADVICE}")
    elif scores.unlearnt:
        print(f"Weak      It hardly finds {listing(scores.unlearnt)} on val. {ADVICE}")


def print_sweep(tuned: "Tuned") -> None:
    from raydet.tuning.space import describe

    if tuned.rows:
        print_table(
            f"{tuned.objective} over seeds",
            ["Row", "Seeds", "Mean", "SD"],
            {row.name: [len(row.scores), row.mean, row.spread] for row in tuned.rows},
        )
    else:
        print_table(
            f"{tuned.objective} by trial",
            ["Trial", "State", "Trained", "Score"],
            {f"{t.number}: {describe(t.params)}": [t.state, f"{t.percent}%", t.score] for t in tuned.trials},
            "Trial 0 is the recipe as it stands. Scores were chosen on val, so the best one flatters.",
        )
    print(f"Best      {describe(tuned.best)}")


def print_table(
    title: str, columns: Sequence[str], rows: Mapping[str, Sequence[float | str | None]], caption: str = ""
) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    table.add_column(columns[0], overflow="fold")
    for column in columns[1:]:
        table.add_column(column, justify="right", no_wrap=True)
    for name, values in rows.items():
        table.add_row(name, *map(_cell, values))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:  # a log or a pipe has no width to keep to
        console.width = 1000
    console.print(title, style="bold", soft_wrap=True)
    console.print(table)
    console.print(caption, style="dim", soft_wrap=True)


def _cell(value: float | str | None) -> str:
    if value is None:
        return "-"
    return str(value) if isinstance(value, int | str) else f"{value:.4f}"
