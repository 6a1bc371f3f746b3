"""From an exported JAX function to ONNX: `conversion` walks its StableHLO, and applies a rule to each operation."""
