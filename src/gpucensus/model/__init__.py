"""The types.

Evidence has three states throughout. `None` means "not looked at, or not permitted"; an empty collection or `False`
means "looked, and it is absent". Unknown is never `0`, `""` or `"N/A"`.
"""
