"""Which GPU code a file holds. Only headers are read: nothing is run, loaded or mapped."""
