"""RetinaNet (Lin et al. 2017) for one object: the box around both lungs."""

from collections import OrderedDict

import torch
from torch import Tensor
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.retinanet import RetinaNetHead
from torchvision.ops import FeaturePyramidNetwork, box_convert

from pacsai.training.networks.backbone import Network, Tensors, feature_backbone
from pacsai.training.recipe import Recipe

#: Anchor sides for each pyramid level, as shares of the picture. Lungs are never small.
ANCHOR_SIDES = ((0.3, 0.42), (0.58, 0.8))
ANCHOR_SHAPES = (0.7, 1.0, 1.4)


class RetinaNet(Network):
    served = ("box", "score")
    anchors: Tensor

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.backbone = feature_backbone(recipe, [-2, -1])
        self.pyramid = FeaturePyramidNetwork(self.backbone.feature_info.channels(), recipe.channels)
        sides = tuple(tuple(round(side * recipe.size) for side in level) for level in ANCHOR_SIDES)
        generator = AnchorGenerator(sides, (ANCHOR_SHAPES,) * len(sides))
        self.head = RetinaNetHead(recipe.channels, generator.num_anchors_per_location()[0], num_classes=1)
        blank = torch.zeros(1, 1, recipe.size, recipe.size)
        with torch.no_grad():
            levels = self.backbone.eval()(blank)
        anchors = generator(ImageList(blank, [(recipe.size, recipe.size)]), levels)[0] / recipe.size
        self.register_buffer("anchors", anchors, persistent=False)

    def forward(self, pictures: Tensor) -> Tensors:
        levels = self.pyramid(OrderedDict((str(i), level) for i, level in enumerate(self.backbone(pictures))))
        raw = self.head(list(levels.values()))
        logits, offsets = raw["cls_logits"][..., 0].float(), raw["bbox_regression"].float()
        centre, extent = box_convert(self.anchors, "xyxy", "cxcywh").split(2, dim=1)
        centres, halves = centre + offsets[..., :2] * extent, extent * offsets[..., 2:].clamp(max=3).exp() / 2
        boxes = torch.cat([centres - halves, centres + halves], dim=2)
        # With one object, a vote replaces suppression, and does not jump when two anchors swap rank.
        votes = (logits * 4).softmax(1)
        return {
            "box": (votes[..., None] * boxes).sum(1),
            "score": logits.amax(1).sigmoid(),
            "anchor_logits": logits,
            "anchor_boxes": boxes,
            "anchors": self.anchors,
        }
