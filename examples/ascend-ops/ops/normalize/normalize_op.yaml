normalize:
  args:
    x: {dtype: tensor}
  returns:
    out: {dtype: tensor}
