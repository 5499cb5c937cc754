"""Experience: acting, storing steps as rows, and adding values and advantages to them."""
