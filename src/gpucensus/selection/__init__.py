"""Pure: filters and masks."""
