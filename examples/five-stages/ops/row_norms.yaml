doc: The Euclidean length of each row of a.
inputs:
  a: {dtype: float64, shape: [m, n]}
output: {dtype: float64, shape: [m]}
