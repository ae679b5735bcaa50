"""What the kernel says, read through a `Root`. Nothing here loads a vendor library or wakes a GPU."""
