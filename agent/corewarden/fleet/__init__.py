"""Many nodes at once, from outside them."""
