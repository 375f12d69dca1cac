"""The three convolutions, as implicit GEMMs that follow the vendor's dataflow."""
