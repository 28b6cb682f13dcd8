"""The losses that training minimises, and their gradients."""
