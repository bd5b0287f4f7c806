"""Whole-process timings of daylake beside its peers. `make bench` runs them."""
