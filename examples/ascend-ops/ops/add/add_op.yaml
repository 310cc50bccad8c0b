add:
  args:
    x: {dtype: tensor}
    y: {dtype: tensor}
  returns:
    out: {dtype: tensor}
