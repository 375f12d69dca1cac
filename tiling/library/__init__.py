"""The library model: the kernel that the vendor's library probably runs for a problem.

It serves comparisons with measured times. It is independent of `default_tiling`, which is the best
tiling that cubesim knows. docs/internals/library-model.md has the evidence for each rule.
"""
