"""Points in boxes, and Part-A2's pooling."""
