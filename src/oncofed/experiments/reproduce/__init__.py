"""`oncofed reproduce`: a published study, run whole and set beside its own figures."""
