"""mmengine picks boxes out of a set one at a time, through a list on the host. This takes them at once."""

from typing import Any

from mmdet.structures.bbox import BaseBoxes
from mmengine.structures import InstanceData
from torch import Tensor

_stock = InstanceData.__getitem__


def take(instances: InstanceData, index: Any) -> Any:
    if isinstance(index, Tensor) and index.ndim == 1:
        fields = dict(instances.items())
        if all(isinstance(values, Tensor | BaseBoxes) for values in fields.values()):
            taken = {name: values[index] for name, values in fields.items()}
            return type(instances)(metainfo=instances.metainfo, **taken)
    return _stock(instances, index)
