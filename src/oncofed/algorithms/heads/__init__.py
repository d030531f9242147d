"""The layers that are solved in closed form, from sums over the sites."""
