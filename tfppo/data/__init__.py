"""Experience: acting, collecting, storing, appraising and sampling it."""
