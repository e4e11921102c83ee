"""The cases to time, named after the families of ops."""
