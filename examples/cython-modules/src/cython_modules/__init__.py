"""`arrays` is always there; `parallel` and `cuda` are if the machine of the build allowed it."""
