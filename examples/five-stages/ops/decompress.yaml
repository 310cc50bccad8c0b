doc: The n values in a buffer that compress made.
inputs:
  packed: {dtype: uint8, shape: [length]}
sizes: [n]
output: {dtype: float64, shape: [n]}
