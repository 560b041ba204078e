"""`rarekin serve`: the review desk, its verdict store, and scoring over HTTP. A thin layer over `Model`."""
