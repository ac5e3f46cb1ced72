"""Word lattices: best paths, confidences, rescoring, and Kaldi's archives."""
