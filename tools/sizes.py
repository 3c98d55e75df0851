"""Writes the table that `raydet models` reads, by measuring every detector. It takes a few minutes."""

import hashlib

from raydet.config import ModelConfig
from raydet.detectors.models import MODELS
from raydet.detectors.sizes import TABLE_FILE, Line, measure

# Ultralytics' heads grow wider from 64 classes on.
MOST_CLASSES = {"mmrotate": 1000, "ultralytics": 64}


def digest(name: str, oriented: bool) -> str:
    architecture = MODELS[name]().architecture(2, oriented)
    return hashlib.sha256(architecture.model_dump_json().encode()).hexdigest()[:16]


def measured_line(name: str, oriented: bool) -> Line:
    most = MOST_CLASSES[MODELS[name]().architecture(2, oriented).library]
    one, two, last = (measure(ModelConfig(name=name), classes, oriented) for classes in (1, 2, most))
    line = Line(
        name=name, oriented=oriented, one=one, two=two, most_classes=most, digest=digest(name, oriented)
    )
    return line if line.at(most) == last else line.model_copy(update={"most_classes": 2})


def main() -> None:
    known, lines = {}, []  # most architectures are the same for both kinds of label
    for name in MODELS:
        for oriented in (False, True):
            if (key := (name, digest(name, oriented))) not in known:
                known[key] = measured_line(name, oriented)
                print(f"{name}: measured for up to {known[key].most_classes} classes", flush=True)
            lines.append(known[key].model_copy(update={"oriented": oriented}))
    rows = ",\n".join(line.model_dump_json() for line in lines)
    TABLE_FILE.write_text(f"[\n{rows}\n]\n")


if __name__ == "__main__":
    main()
