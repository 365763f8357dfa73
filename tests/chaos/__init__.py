"""`make chaos`: real processes under seeded faults, judged by records that teambus does not write."""
