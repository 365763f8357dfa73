"""Whole conversations that people wrote, put to a team on a real model."""
