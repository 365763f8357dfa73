"""Members that are agents of other frameworks."""
