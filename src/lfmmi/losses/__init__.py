"""Differentiable sums over graphs, and the losses made of them."""
