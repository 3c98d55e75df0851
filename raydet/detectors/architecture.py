"""A network as plain data, which a bundle can hold and any later release can build."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field

from raydet.config import Section

if TYPE_CHECKING:
    from raydet.detectors.protocol import Detector

Node = dict[str, Any]

CANDIDATES = 3000  # the most boxes that a detector gives for an image


class Architecture(Section):
    library: Literal["mmrotate", "ultralytics"]
    network: Node  # in the library's own terms; its adapter allows only known layers
    copies: int = Field(default=1, ge=1, le=10, exclude_if=lambda copies: copies == 1)  # one for each fold

    def build(self) -> "Detector":
        """The detector, with arbitrary weights. Nothing is downloaded."""
        from raydet.detectors.committee import Committee

        adapter = import_module(f"raydet.detectors.{self.library}.adapter")
        built = [adapter.build(self.network) for _ in range(self.copies)]
        return built[0] if self.copies == 1 else Committee(built)

    def with_classes(self, count: int) -> Self:
        """One such network, but for the number of rows that its class layers have."""
        if self.library == "ultralytics":
            network = {"built_for": self.network["nc"]} | self.network | {"nc": count}
        else:
            network = rewrite(
                self.network, lambda node: node | {"num_classes": count} if "num_classes" in node else node
            )
        return self.model_copy(update={"network": network, "copies": 1})


class Model(Section, ABC):
    """A detector on offer. Its fields are the keys that it adds to `members.NAME.model`."""

    scratch_defaults: ClassVar[Node] = {}  # defaults that differ when no weights are pretrained

    @abstractmethod
    def architecture(self, classes: int, oriented: bool) -> Architecture: ...


def nodes(tree: Any) -> Iterator[Node]:
    """Every mapping in a tree of mappings and sequences."""
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    if isinstance(tree, list | tuple):
        for child in tree:
            yield from nodes(child)


def rewrite(tree: Any, change: Callable[[Node], Node]) -> Any:
    """A copy of the tree, in dicts and lists, with `change` applied to every mapping."""
    if isinstance(tree, dict):
        return {key: rewrite(value, change) for key, value in change(dict(tree)).items()}
    return [rewrite(child, change) for child in tree] if isinstance(tree, list | tuple) else tree
