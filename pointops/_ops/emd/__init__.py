"""The earth mover's distances: approximate, certified, and transport between any weights."""
