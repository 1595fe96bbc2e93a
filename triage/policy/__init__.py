"""The policy's schema, validation, loading and rendering."""
