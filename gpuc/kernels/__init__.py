"""Kernels: what one dispatch computes, how it is scheduled, and its GLSL."""
