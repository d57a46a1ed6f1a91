"""Models in other libraries' formats: XGBoost's, both ways, and ONNX."""
