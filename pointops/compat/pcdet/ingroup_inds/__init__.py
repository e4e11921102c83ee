"""DSVT's numbering within groups."""
