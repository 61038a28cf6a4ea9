"""The clients of the apiserver."""
