"""Audits and questions many nodes at once, from outside them."""
