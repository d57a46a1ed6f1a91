"""The second engine: XGBoost grows the trees, on our bins, within our attempts and checkpoints."""
