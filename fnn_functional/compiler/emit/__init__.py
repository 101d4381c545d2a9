"""From a plan to the text of an LLVM module."""
