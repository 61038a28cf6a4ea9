"""A node agent that keeps Kubernetes' exclusive CPUs accounted for.

No module here is public: docs/compatibility.md lists what is.
"""

__version__ = "0.1.0"
