"""The static site, built from the committed notebooks, docs and record. It is not part of the installed package."""
