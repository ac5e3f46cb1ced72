"""Turning a torch model into ONNX networks. `models.exported` reads them, without torch."""
