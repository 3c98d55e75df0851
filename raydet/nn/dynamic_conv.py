"""Dynamic convolution (LDENet; Yang et al., CondConv, 2019): expert kernels, mixed anew for each image."""

import torch
import torch.nn.functional as F
from timm.layers import CondConv2d
from torch import Tensor, nn


class DynamicConv(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, groups: int = 1, experts: int = 4) -> None:
        super().__init__()
        self.router = nn.Linear(inputs, experts)
        self.experts = CondConv2d(inputs, outputs, kernel, groups=groups, num_experts=experts)

    def forward(self, features: Tensor) -> Tensor:
        experts, shares = self.experts, self.router(features.mean(dim=(2, 3))).sigmoid()
        if torch.onnx.is_in_onnx_export():  # for one image: ONNX needs a kernel of a known shape
            kernel = (shares @ experts.weight).view(experts.weight_shape)
            return F.conv2d(features, kernel, padding=experts.padding, groups=experts.groups)
        return experts(features, shares)
