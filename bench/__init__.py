"""Times engine beside other build tools on the same work. `bench/run` starts it."""
