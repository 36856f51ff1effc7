"""The tests, workloads and experiments for a CUDA device. See docs/gpu-testing.md."""
