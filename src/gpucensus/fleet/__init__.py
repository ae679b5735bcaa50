"""Pure: comparing machines."""
