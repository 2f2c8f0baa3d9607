"""Shared-memory pools and the links between processes."""
