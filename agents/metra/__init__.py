"""MetRA: active learning with an HGNN Q-network and per-step meta-Q-learning (Zhang et al. 2022).

The modules in the paper's order: `settings`, `network` (Eq. 1 to 3), `policy`, `replay`,
`learning` (Eq. 4 and 5) and `adaptation` (Eq. 6). `agent` joins them, and `paper` is the preset
with the published settings.
"""

from .agent import MetRA
from .paper import PaperMetRA

__all__ = ["MetRA", "PaperMetRA"]
