"""Teams as users define them."""
