"""What only a machine that holds every site's images can do."""
