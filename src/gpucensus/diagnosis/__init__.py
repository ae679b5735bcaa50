"""Pure: the rules that turn evidence into findings."""
