"""Teams as users define them. Nothing here starts anything."""
