"""The rules, a file a layer. `diagnose.RULES` has their order, from the bus upwards."""
