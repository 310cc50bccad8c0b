doc: The values as a Blosc buffer.
inputs:
  values: {dtype: float64, shape: [n]}
# Room for the worst case, cut to what the kernel wrote.
output: {dtype: uint8, shape: [8 * n + 16], trim: true}
