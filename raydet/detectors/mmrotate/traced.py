"""MMRotate's prediction for one image, with the library's layers and coders but no branch on a size.

Tracing would fix each branch as the traced image took it. Export checks the result against the library's own.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from raydet.detectors.architecture import CANDIDATES
from raydet.detectors.mmrotate.library import GVBBoxHead, get_box_tensor, hbox2qbox, rbox2hbox
from raydet.detectors.mmrotate.rtmdet_head import RTMDetRHead
from raydet.detectors.protocol import Candidates
from raydet.ops import portable
from raydet.ops.orientations import align_orientations
from raydet.ops.portable import Size

Maps = Sequence[Tensor]


def candidates(network: Any, image: Tensor) -> Candidates:
    """For a normalised (1, 3, H, W) image."""
    maps, size = network.extract_feat(image), [torch.as_tensor(side) for side in image.shape[2:]]
    if hasattr(network, "roi_head"):
        return _from_rois(network.roi_head, maps, _proposals(network.rpn_head, maps, size), size)
    if hasattr(network, "bbox_head_refine"):
        return _refined(network, maps, size)
    head = network.bbox_head
    if isinstance(head, RTMDetRHead):
        return head.candidates(*head(maps))
    return _from_anchors(head, head(maps), _anchors(head, size), size)


def _refined(network: Any, maps: Maps, size: Size) -> Candidates:
    """S2A-Net: each head moves the anchors of the next."""
    head, anchors = network.bbox_head_init, _anchors(network.bbox_head_init, size)
    outputs = head(maps)
    for following in network.bbox_head_refine:
        anchors = [
            _decoded(head.bbox_coder, own, _rows(codes, 5), None)
            for own, codes in zip(anchors, outputs[1], strict=True)
        ]
        head, outputs = following, following(following.feature_refine(maps, [anchors]))
    return _from_anchors(head, outputs, anchors, size)


def _from_anchors(head: Any, outputs: Sequence[Maps], anchors: Maps, size: Size) -> Candidates:
    boxes, labels, scores = map(torch.cat, zip(*_best_of_levels(head, outputs, anchors), strict=True))
    scores, order = portable.best(scores, CANDIDATES)
    return _decoded_rows(head.bbox_coder, boxes[order], size), labels[order], scores


def _proposals(head: Any, maps: Maps, size: Size) -> Tensor:
    settings, coder = head.test_cfg, head.bbox_coder
    coded, _, scores = zip(*_best_of_levels(head, head(maps), _anchors(head, size)), strict=True)
    levels = torch.cat([torch.full_like(own, level) for level, own in enumerate(scores)])
    boxes = _decoded_rows(coder, torch.cat(coded), size)
    upright = coder.encode_size == 4
    hulls, sides = (boxes, boxes[:, 2:] - boxes[:, :2]) if upright else (rbox2hbox(boxes), boxes[:, 2:4])
    merit = torch.where(sides.amin(dim=1) > settings.get("min_bbox_size", -1), torch.cat(scores), -1.0)
    apart = hulls + levels[:, None] * (hulls.max() - hulls.min())  # a level suppresses only its own
    return boxes[portable.nms(apart, merit, settings["nms"]["iou_threshold"], settings["max_per_img"])]


def _best_of_levels(head: Any, outputs: Sequence[Maps], anchors: Maps) -> list[Candidates]:
    """Each level's best. A box is still coded: a row of its anchor, then of the head's numbers."""
    found = []
    for logits, codes, own in zip(*outputs, anchors, strict=True):
        most = head.test_cfg.get("nms_pre", -1)
        rows, labels, best = portable.best_pairs(
            _rows(logits, head.cls_out_channels), most if most > 0 else 2**30
        )
        coded = torch.cat([own[rows], _rows(codes, head.bbox_coder.encode_size)[rows]], dim=1)
        found.append((coded, labels, best.sigmoid()))
    return found


def _from_rois(roi_head: Any, maps: Maps, rois: Tensor, size: Size) -> Candidates:
    cascade = hasattr(roi_head, "num_stages")
    heads, extractors = (
        list(part) if cascade else [part] for part in (roi_head.bbox_head, roi_head.bbox_roi_extractor)
    )
    all_logits = []
    for head, extractor in zip(heads, extractors, strict=True):
        logits, *codes = head(_crops(extractor, maps, rois, size))
        all_logits.append(logits)
        if head is not heads[-1]:
            rois = _moved(head, rois, codes, torch.arange(rois.size(0)), logits[:, :-1].argmax(dim=1), size)
    chances = torch.stack(all_logits).mean(dim=0).softmax(dim=1)[:, :-1]
    rows, labels, scores = portable.best_pairs(chances, CANDIDATES)
    return _moved(head, rois, codes, rows, labels, size), labels, scores


def _crops(extractor: Any, maps: Maps, rois: Tensor, size: Size) -> Tensor:
    layer, maps = extractor.roi_layers[0], maps[: extractor.num_inputs]
    strides = extractor.featmap_strides
    levels = extractor.map_roi_levels(torch.cat([rois[:, :1], rois], dim=1), len(maps))
    if not hasattr(layer, "clockwise"):
        bins = layer.output_size[0]
        return portable.roi_align(maps, rois, levels, strides, bins, layer.sampling_ratio).contiguous()
    turned = rois * torch.tensor([1, 1, 1, 1, 1.0 if layer.clockwise else -1.0])
    if hasattr(layer, "num_orientations"):
        crops = portable.roi_align_rotated(
            maps, size, turned, levels, strides, layer.out_size, layer.num_samples, False
        )
        return align_orientations(crops, rois[:, 4], layer.num_orientations)
    return portable.roi_align_rotated(
        maps, size, turned, levels, strides, layer.output_size[0], layer.sampling_ratio, layer.aligned
    )


def _moved(head: Any, rois: Tensor, codes: Maps, rows: Tensor, labels: Tensor, size: Size) -> Tensor:
    """The boxes that a RoI head makes of these `rows` of the RoIs, for these classes."""
    shares = 1 if head.reg_class_agnostic else head.num_classes
    places = rows if head.reg_class_agnostic else rows * shares + labels
    deltas, *gliding = (one.view(rois.size(0) * shares, -1)[places] for one in codes)
    boxes = _decoded(head.bbox_coder, rois[rows], deltas, size)
    if not isinstance(head, GVBBoxHead):
        return boxes
    corners = torch.where(
        gliding[1] > head.ratio_thr, hbox2qbox(boxes), head.fix_coder.decode(boxes, gliding[0])
    )
    return portable.enclosing_boxes(corners.view(-1, 4, 2))


def _decoded_rows(coder: Any, coded: Tensor, size: Size) -> Tensor:
    return _decoded(coder, coded[:, : -coder.encode_size], coded[:, -coder.encode_size :], size)


def _decoded(coder: Any, anchors: Tensor, deltas: Tensor, size: Size | None) -> Tensor:
    size = size and [side.float() for side in size]
    if coder.encode_size != 4:
        return get_box_tensor(coder.decode(anchors, deltas.contiguous(), max_shape=size))
    boxes = get_box_tensor(coder.decode(anchors, deltas))  # in an export, its own clipping fails
    if size is None or not coder.clip_border:
        return boxes
    return torch.minimum(boxes.clamp(min=0), torch.stack([size[1], size[0]] * 2))


def _anchors(head: Any, size: Size) -> list[Tensor]:
    sizes = [portable.map_size(size, stride) for stride, _ in head.prior_generator.strides]
    grids = head.prior_generator.grid_priors(sizes, device="cpu")
    return [get_box_tensor(grid) for grid in grids]


def _rows(level: Tensor, width: int) -> Tensor:
    return level.permute(0, 2, 3, 1).reshape(-1, width)
