doc: The matrix product of a and b.
inputs:
  a: {dtype: float64, shape: [m, k]}
  b: {dtype: float64, shape: [k, n]}
output: {dtype: float64, shape: [m, n]}
