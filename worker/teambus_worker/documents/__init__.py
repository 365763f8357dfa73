"""Files and pages as text, for knowledge and for toolsets."""
