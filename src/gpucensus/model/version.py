VERSION = "0.1.0"

#: The `schema` key of every JSON document. Added keys leave it alone.
SCHEMA = 1
