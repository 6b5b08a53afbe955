"""Configs, the table of methods, run folders and throughput measurement."""
