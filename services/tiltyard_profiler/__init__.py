"""The profiler: latency and throughput by the number of concurrent clients, on a replica of its own."""
