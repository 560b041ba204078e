from rarekin.engine.neighbors import NeighborIndex as NeighbourIndex  # ALIAS

__all__ = ["NeighbourIndex"]
