"""Faster ways for a processor to compute some layers. `--no-fast-layers` leaves them out."""
