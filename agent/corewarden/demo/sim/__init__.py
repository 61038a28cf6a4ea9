"""A simulated node behind real sockets and files."""
