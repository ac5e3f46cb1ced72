"""Recognising audio as it arrives. `stream.Stream` is what `Recognizer.stream` returns."""
