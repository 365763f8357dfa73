"""What is said and stored, as frozen structs. No I/O."""
