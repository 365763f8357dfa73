"""Teams as other protocols see them. The official SDKs speak the protocols."""
