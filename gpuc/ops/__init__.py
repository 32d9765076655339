"""Operators that both front ends share, composed from the IR's primitives. Images are channels-last here."""
