"""`make bench-resilience`: real processes under overload, outages, rate limits, kills and waits."""
