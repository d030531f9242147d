"""The rules by which a site limits what can be learnt from its replies."""
