"""Which GPUs does this machine really have, and can I use them?"""

# Compilers and job prologs wait for our start-up, so each name is imported when it is first used.
_HOMES = {
    "devices": "api.census",
    "load": "api.census",
    "snapshot": "api.census",
    "redact": "api.census",
    "save": "api.saving",
    "check": "api.check",
    "select": "api.select",
    "archs": "api.targets",
    "fits": "api.targets",
    "diagnose": "api.doctor",
    "Device": "model.devices",
    "View": "model.devices",
    "Finding": "model.findings",
    "InputError": "model.errors",
    "Snapshot": "model.snapshot",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(__import__(f"{__name__}.{_HOMES[name]}", fromlist=[name]), name)
