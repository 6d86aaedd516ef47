"""What Tailrace costs, beside its peers. docs/benchmarks.md describes the method."""
