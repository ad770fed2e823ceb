"""Importing this first turns a missing PyTorch into an error that says what to install."""

from fheformer.system.packages import require_converter

require_converter("distilling")
