"""The error of every adapter for a model that it cannot decode exactly."""


def cannot_decode(subject: str, reason: str) -> ValueError:
    return ValueError(f"sbs_fast cannot decode {subject}: {reason}")
