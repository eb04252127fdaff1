"""The gate: what does the picture show, and which way up?"""

from torch import Tensor, nn

from pacsai.inference.preprocess import View
from pacsai.training.networks.backbone import Network, Tensors, feature_backbone
from pacsai.training.recipe import Recipe


class Gate(Network):
    served = ("view", "turns", "mirrored", "inverted")

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.backbone = feature_backbone(recipe, [-1])
        self.head = nn.Sequential(
            nn.Dropout(0.2), nn.Linear(self.backbone.feature_info.channels()[0], len(View) + 6)
        )

    def forward(self, pictures: Tensor) -> Tensors:
        logits = self.head(self.backbone(pictures)[0].mean((2, 3)))
        return dict(zip(self.served, logits.split([len(View), 4, 1, 1], dim=1), strict=True))
