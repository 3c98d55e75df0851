"""A network as plain data, which a bundle can hold and any later release can build."""

from abc import ABC, abstractmethod
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

from raydet.config import Section

if TYPE_CHECKING:
    from raydet.detectors.protocol import Detector


class Architecture(Section):
    library: Literal["mmrotate", "ultralytics"]
    network: dict[str, Any]  # in the library's own terms; its adapter allows only known layers

    def build(self) -> "Detector":
        """The detector, with arbitrary weights. Nothing is downloaded."""
        return import_module(f"raydet.detectors.{self.library}.adapter").Adapter(self.network)


class Model(Section, ABC):
    """A detector on offer. Its fields are the keys that it adds to `members.NAME.model`."""

    @abstractmethod
    def architecture(self, classes: int, oriented: bool) -> Architecture: ...
