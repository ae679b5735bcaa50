"""The public functions: the only place where looking, reasoning and acting meet."""
