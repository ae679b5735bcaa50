"""Pure: architectures and compatibility."""
