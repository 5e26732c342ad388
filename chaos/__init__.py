"""Runs two replicas under seeded faults, records what happens, and checks the record. See `make chaos`."""
