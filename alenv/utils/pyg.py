"""The parts of PyTorch Geometric that alenv uses. Importing this module loads PyTorch."""

import warnings

# PyG calls `torch.jit.script` on import, for pooling layers that alenv never uses.
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "`torch.jit.script`", FutureWarning)
    from torch_geometric import __version__ as VERSION
    from torch_geometric.data import Data, HeteroData
    from torch_geometric.nn import MLP, GCNConv, HANConv, Linear, SAGEConv, SimpleConv

__all__ = [
    "MLP",
    "VERSION",
    "Data",
    "GCNConv",
    "HANConv",
    "HeteroData",
    "Linear",
    "SAGEConv",
    "SimpleConv",
]
