"""What saved output loses, which a live source never does."""

#: Ends a device's name when the tool cut it to fit a column. Any whole name is better, and this is better than none.
CUT_SHORT = "... (cut short)"
