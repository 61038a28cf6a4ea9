"""The benchmarks and the soak. docs/performance.md has the method and the figures."""
