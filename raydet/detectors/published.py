"""Whether a model can start from published weights on this machine."""

import io
from contextlib import redirect_stderr

from raydet.config import ModelConfig
from raydet.detectors.models import find_model
from raydet.detectors.protocol import FetchError

PATIENCE = 4  # seconds for a server to start answering


def can_fetch(model: ModelConfig, oriented: bool) -> bool:
    """Whether the model's published starting weights are in the local cache, or could be downloaded to it.

    False if it has none. Cached weights need no network, and a missing network costs a few seconds at most.
    """
    architecture = find_model(model).architecture(1, oriented)
    network = architecture.network
    try:
        if architecture.library == "ultralytics":
            from raydet.detectors.ultralytics.published import fetch, published_name

            fetch(published_name(network), PATIENCE)
            return True
        from raydet.detectors.backbone import fetch_published

        backbone = network["backbone"]
        with redirect_stderr(io.StringIO()):  # the hub's progress bars
            return backbone["type"] == "TimmBackbone" and fetch_published(backbone["name"], PATIENCE)
    except FetchError:
        return False
